headrace_library(arrow
  DEPENDS headrace_io headrace_tensor headrace_utf8)
