headrace_library(compat
  SOURCES coordination_calls.cc coordination_gateway.cc jax_coordination.cc
          tensorflow_coordination.cc
  DEPENDS headrace_coordinator headrace_rpc)
