headrace_library(service
  SOURCES constants/layout.cc constants/shared_constant.cc packet.cc placement.cc unassigned_splits.cc
          event_loop.cc dispatcher_link.cc transport/borrowed_segment.cc
          transport/direct.cc transport/local_socket.cc transport/shared_arena.cc
          transport/shared_memory.cc
  DEPENDS headrace_pipeline headrace_rpc PkgConfig::XXHASH
  TESTS constants/constants_test.cc transport/transport_test.cc)

headrace_library(service_server
  SOURCES dispatcher/dispatcher.cc dispatcher/dispatcher_service.cc dispatcher/leases.cc
          dispatcher/split_assigner.cc dispatcher/assignment_state.cc dispatcher/worker_pool.cc dispatcher/rank_liveness.cc
          monitor/advice.cc monitor/job_monitor.cc monitor/monitor.cc monitor/sizing.cc
          servers.cc worker/batch_cache.cc worker/constant_cache.cc worker/constant_download.cc
          worker/fetch_handler.cc worker/fork_server.cc worker/job_main.cc worker/job_process.cc
          worker/job_runner.cc worker/served_job.cc worker/compute_lane_handler.cc
          worker/lane_cache.cc worker/lane_handler.cc worker/worker_registration.cc worker/split_queue.cc
          worker/tracer.cc worker/work_meter.cc worker/worker_service.cc
  DEPENDS headrace_service headrace_journal
  TESTS dispatcher/dispatcher_test.cc monitor/monitor_test.cc worker/lane_cache_test.cc)

headrace_library(service_client
  SOURCES reader/reader_registration.cc reader/connections.cc reader/consumer.cc
          reader/identification.cc reader/pinned_processes.cc
          reader/indexed_strategy.cc reader/indexed_steps.cc reader/job_spec.cc reader/lane_strategy.cc
          reader/lane_log.cc reader/lane_follower.cc reader/network.cc
          reader/on_demand_strategy.cc reader/on_demand_lanes.cc reader/straggler_detector.cc reader/reader.cc
          reader/schedule.cc reader/skip_counter.cc reader/batch_queue.cc reader/spread.cc
          reader/lane_merger.cc reader/wait_meter.cc
  DEPENDS headrace_service PkgConfig::XXHASH
  TESTS reader/lane_follower_test.cc reader/pinned_processes_test.cc reader/spread_test.cc
        reader/wait_meter_test.cc)

headrace_library(service_in_process
  SOURCES in_process.cc
  DEPENDS headrace_service_client headrace_service_server
  TESTS simulation/cluster.cc simulation/simulation_test.cc
  TEST_DEPENDS headrace_simulated_world)
