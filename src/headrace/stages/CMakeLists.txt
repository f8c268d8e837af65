headrace_library(stages SELF_REGISTERING
  SOURCES *.cc audio/*.cc image/*.cc
  DEPENDS headrace_example headrace_media headrace_pipeline
  TEST_DEPENDS headrace_sources)
