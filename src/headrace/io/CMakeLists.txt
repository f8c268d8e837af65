headrace_library(utf8
  SOURCES utf8.cc
  DEPENDS headrace_base simdjson::simdjson)

headrace_library(io
  DEPENDS headrace_base PkgConfig::ISAL PkgConfig::XXHASH PkgConfig::ZSTD)
