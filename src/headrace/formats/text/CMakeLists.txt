headrace_library(text_formats SELF_REGISTERING
  DEPENDS headrace_format_registry headrace_utf8 absl::flat_hash_map
          simdjson::simdjson)
