headrace_library(sources SELF_REGISTERING
  DEPENDS headrace_pipeline headrace_records)
