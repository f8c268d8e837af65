headrace_library(service_in_process
  SOURCES in_process.cc
  DEPENDS headrace_service_client headrace_service_server
  TESTS simulation/*.cc
  TEST_DEPENDS headrace_simulated_world)

headrace_library(service_client
  SOURCES reader/*.cc
  DEPENDS headrace_service PkgConfig::XXHASH)

headrace_library(service_server
  SOURCES servers.cc dispatcher/*.cc monitor/*.cc worker/*.cc
  DEPENDS headrace_service headrace_journal)

headrace_library(service
  SOURCES *.cc constants/*.cc transport/*.cc
  DEPENDS headrace_rpc headrace_sources headrace_stages PkgConfig::XXHASH)
