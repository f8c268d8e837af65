headrace_library(importer
  DEPENDS headrace_graph headrace_stages)
