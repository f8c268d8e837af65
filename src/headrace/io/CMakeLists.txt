headrace_library(io
  SOURCES byte_reader.cc data_root.cc decompress.cc file.cc file_system.cc mapped_files.cc
  DEPENDS headrace_base PkgConfig::ISAL PkgConfig::XXHASH PkgConfig::ZSTD)

headrace_library(utf8
  SOURCES utf8.cc
  DEPENDS headrace_base simdjson::simdjson)

headrace_library(bundle
  SOURCES bundle.cc bundle_data.cc bundle_files.cc bundle_index.cc sorted_table.cc
  DEPENDS headrace_io headrace_proto headrace_tensor LevelDB PkgConfig::ISAL
  TESTS bundle_test.cc)

add_subdirectory(binary)
add_subdirectory(text)

headrace_library(records
  SOURCES record_file.cc
  DEPENDS headrace_binary_formats headrace_text_formats)
