headrace_library(loader
  DEPENDS headrace_service_in_process)
