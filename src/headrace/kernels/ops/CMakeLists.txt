headrace_library(ops
  SOURCES attrs.cc flow.cc op.cc value.cc variables.cc
  DEPENDS headrace_io headrace_tensor)
