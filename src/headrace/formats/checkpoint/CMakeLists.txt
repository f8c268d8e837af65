headrace_library(bundle
  SOURCES bundle.cc bundle_data.cc bundle_files.cc bundle_index.cc sorted_table.cc
  DEPENDS headrace_io headrace_proto headrace_tensor LevelDB PkgConfig::ISAL
  TESTS bundle_test.cc)
