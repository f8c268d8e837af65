headrace_library(coordination
  SOURCES wire.cc
  DEPENDS headrace_proto headrace_tcp)

headrace_library(agent
  SOURCES agent/*.cc
  DEPENDS headrace_coordination)

headrace_library(coordinator
  SOURCES coordinator/*.cc *_test.cc
  DEPENDS headrace_coordination headrace_journal
  TEST_DEPENDS headrace_agent headrace_simulated_world)
