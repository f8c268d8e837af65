find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind QUIET CONFIG)
if(NOT Python_NumPy_FOUND OR NOT nanobind_FOUND)
  message(FATAL_ERROR
    "Without pip's build isolation, Headrace needs NumPy and nanobind installed. Run:\n"
    "  pip install -r ${PROJECT_SOURCE_DIR}/requirements/build.txt\n")
endif()

headrace_take(sources src/*.cc)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP ${sources})
target_compile_options(_core PRIVATE ${HEADRACE_WARNINGS})
target_precompile_headers(_core PRIVATE ${HEADRACE_COMMON_HEADERS} <nanobind/nanobind.h>)
target_compile_definitions(_core PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE
  headrace_agent headrace_cli headrace_service_in_process headrace_session_server Python::NumPy)
# Exports nothing but the entry point, so that no symbol is shared with the gRPC, protobuf or Abseil
# inside an ML framework.
target_link_options(_core PRIVATE
  LINKER:--exclude-libs,ALL LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

install(TARGETS _core LIBRARY DESTINATION headrace COMPONENT python EXCLUDE_FROM_ALL)
