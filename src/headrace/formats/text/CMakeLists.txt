headrace_library(text_formats
  DEPENDS headrace_io headrace_proto headrace_tensor headrace_utf8 absl::flat_hash_map
          simdjson::simdjson)
