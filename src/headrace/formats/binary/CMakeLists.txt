headrace_library(binary_formats
  DEPENDS headrace_io headrace_proto headrace_tensor headrace_utf8 PkgConfig::ARCHIVE
  TEST_DEPENDS z)
