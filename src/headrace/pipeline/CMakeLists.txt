headrace_library(pipeline
  SOURCES expansion.cc image_stage.cc indexed_stages.cc lane_stages.cc plan.cc program.cc source.cc
          split_cursor.cc transform.cc
  DEPENDS headrace_io headrace_kernels headrace_proto headrace_tensor
  TESTS pipeline_test.cc)
