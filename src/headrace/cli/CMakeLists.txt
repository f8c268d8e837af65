headrace_library(cli
  SOURCES command.cc coordinator.cc lifetime.cc serve.cc supervisor.cc
  DEPENDS headrace_compat headrace_data_server CLI11::CLI11)
# Reading flags needs no speed, and CLI11 is slow to optimise.
set_source_files_properties(command.cc PROPERTIES
  COMPILE_DEFINITIONS HEADRACE_VERSION="${PROJECT_VERSION}"
  COMPILE_OPTIONS -O0)

add_executable(headrace main.cc)
target_link_libraries(headrace PRIVATE headrace_cli)
set_target_properties(headrace PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
