headrace_library(data
  SOURCES packet.cc switchboard.cc transport/direct.cc transport/local_socket.cc
          transport/shared_arena.cc transport/shared_memory.cc
  DEPENDS headrace_pipeline headrace_rpc
  TESTS transport/transport_test.cc)

headrace_library(data_server
  SOURCES dispatcher/dispatcher.cc servers.cc worker/job_runner.cc worker/lane_cache.cc
          worker/membership.cc worker/worker_service.cc
  DEPENDS headrace_data
  TESTS dispatcher/dispatcher_test.cc)

headrace_library(data_client
  SOURCES reader/connections.cc reader/indexed_feed.cc reader/job_spec.cc reader/lane_feed.cc
          reader/network.cc reader/reader.cc reader/schedule.cc reader/turn_order.cc
  DEPENDS headrace_data PkgConfig::XXHASH)

headrace_library(data_in_process
  SOURCES in_process.cc
  DEPENDS headrace_data_client headrace_data_server
  TESTS delivery_test.cc)
