headrace_library(binary_formats SELF_REGISTERING
  DEPENDS headrace_format_registry headrace_utf8 absl::flat_hash_map PkgConfig::ARCHIVE
          PkgConfig::XXHASH
  TEST_DEPENDS z)
