headrace_library(graph
  DEPENDS headrace_cluster headrace_ops headrace_proto)
