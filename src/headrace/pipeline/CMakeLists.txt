headrace_library(pipeline
  SOURCES bucket_cursor.cc expansion.cc image_stage.cc indexed_stages.cc lane_stages.cc plan.cc
          program.cc select_cursor.cc source.cc split_cursor.cc stage_kinds.cc transform.cc
  DEPENDS headrace_io headrace_kernels headrace_proto headrace_tensor
  TESTS pipeline_test.cc)
