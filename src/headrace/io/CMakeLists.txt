headrace_library(io
  SOURCES byte_reader.cc data_root.cc decompress.cc file.cc file_system.cc mapped_files.cc
  DEPENDS headrace_base PkgConfig::ISAL PkgConfig::XXHASH PkgConfig::ZSTD)

headrace_library(utf8
  SOURCES utf8.cc
  DEPENDS headrace_base simdjson::simdjson)
