headrace_library(tf_data
  SOURCES catalog.cc counter.cc dataset.cc deliveries.cc gateway.cc gateway_service.cc iteration.cc
          post_desk.cc post_job.cc producer.cc publish.cc queue.cc rounds.cc supply.cc tally.cc upgrade.cc
          window.cc wire.cc
  DEPENDS headrace_service_server headrace_graph headrace_importer
  TESTS coordinated_simulation_test.cc gateway_test.cc simulation_test.cc
  TEST_DEPENDS headrace_simulated_world)
