headrace_library(pipeline
  DEPENDS headrace_io headrace_proto headrace_tensor headrace_utf8 PkgConfig::XXHASH
          absl::flat_hash_map)
