headrace_library(io
  SOURCES data_root.cc file.cc
  DEPENDS headrace_base)

headrace_library(bundle
  SOURCES bundle.cc bundle_data.cc bundle_index.cc draft_file.cc sorted_table.cc
  DEPENDS headrace_io headrace_proto headrace_tensor LevelDB PkgConfig::ISAL
  TESTS bundle_test.cc)
