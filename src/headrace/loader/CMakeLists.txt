headrace_library(loader
  SOURCES dataset.cc loader.cc state.cc
  DEPENDS headrace_service_in_process
  TESTS loader_test.cc service_test.cc)
