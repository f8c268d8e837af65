headrace_library(bundle
  DEPENDS headrace_io headrace_proto headrace_tensor LevelDB PkgConfig::ISAL)
