headrace_library(cluster
  DEPENDS headrace_base protobuf::libprotobuf)
