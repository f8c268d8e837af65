headrace_library(compat
  DEPENDS headrace_coordinator headrace_rpc)
