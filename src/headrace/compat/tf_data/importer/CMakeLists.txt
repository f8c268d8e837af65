headrace_library(importer
  DEPENDS headrace_graph headrace_records headrace_stages)
