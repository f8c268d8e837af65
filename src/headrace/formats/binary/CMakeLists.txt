headrace_library(binary_formats SELF_REGISTERING
  DEPENDS headrace_format_registry headrace_utf8 PkgConfig::ARCHIVE
  TEST_DEPENDS z)
