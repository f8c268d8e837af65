headrace_library(binary_formats
  SOURCES tar_reader.cc tfrecord.cc webdataset.cc
  DEPENDS headrace_io headrace_proto headrace_tensor headrace_utf8 PkgConfig::ARCHIVE
  TESTS binary_formats_test.cc
  TEST_DEPENDS z)
