headrace_library(pipeline
  DEPENDS headrace_example headrace_media headrace_proto headrace_records headrace_tensor
          PkgConfig::XXHASH)
set_target_properties(headrace_pipeline PROPERTIES UNITY_BUILD OFF)
