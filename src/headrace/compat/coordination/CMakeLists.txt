headrace_library(compat COLD
  DEPENDS headrace_coordinator headrace_rpc)
