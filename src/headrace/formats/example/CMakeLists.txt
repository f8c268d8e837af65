headrace_library(example
  DEPENDS headrace_proto headrace_tensor headrace_utf8 absl::flat_hash_map)
