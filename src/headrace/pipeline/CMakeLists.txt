headrace_library(pipeline
  SOURCES basic_sources.cc bucket_cursor.cc example_stage.cc expansion.cc file_source.cc
          host_files.cc identity.cc image_files.cc image_stage.cc indexed_source.cc
          indexed_stages.cc lane_stages.cc listed_files.cc
          mix_source.cc pack_cursor.cc plan.cc program.cc sample.cc select_cursor.cc skip_cursor.cc
          source.cc split_cursor.cc split_stage.cc stage_kinds.cc stage_order.cc stage_times.cc
          timed_stages.cc transform.cc value_digest.cc
  DEPENDS headrace_example headrace_media headrace_proto headrace_records headrace_tensor
          PkgConfig::XXHASH
  TESTS pipeline_test.cc stage_times_test.cc)
