headrace_library(utf8
  SOURCES utf8.cc
  DEPENDS headrace_base simdjson::simdjson)

headrace_library(io
  DEPENDS headrace_base Bzip2 PkgConfig::ARCHIVE PkgConfig::CRYPTO PkgConfig::ISAL PkgConfig::LZMA
    PkgConfig::XXHASH PkgConfig::ZSTD)
