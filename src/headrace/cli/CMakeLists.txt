headrace_take(main main.cc)
headrace_library(cli COLD
  DEPENDS headrace_agent headrace_compat headrace_tf_data headrace_http
          headrace_session_server headrace_status CLI11::CLI11)
# Reading flags needs no speed, and CLI11 is slow to optimise.
set_source_files_properties(command.cc PROPERTIES
  COMPILE_DEFINITIONS HEADRACE_VERSION="${PROJECT_VERSION}"
  COMPILE_OPTIONS -O0
  SKIP_PRECOMPILE_HEADERS ON)

add_executable(headrace ${main})
target_link_libraries(headrace PRIVATE headrace_cli)
set_target_properties(headrace PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
