headrace_library(tf_data
  SOURCES catalog.cc request_queue.cc dataset.cc deliveries.cc gateway.cc gateway_service.cc iteration.cc
          task_group_handler.cc task_group_job.cc producer.cc publish.cc first_come_queue.cc coordinated_queue.cc prefetch_buffer.cc coordinated_reads.cc upgrade.cc
          cross_trainer_cache.cc wire.cc
  DEPENDS headrace_service_server headrace_graph headrace_importer
  TESTS coordinated_simulation_test.cc gateway_test.cc simulation_test.cc
  TEST_DEPENDS headrace_simulated_world)
