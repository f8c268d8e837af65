headrace_library(journal
  DEPENDS headrace_base PkgConfig::CRYPTO PkgConfig::SQLITE PkgConfig::XXHASH)
