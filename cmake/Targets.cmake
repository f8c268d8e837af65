set(HEADRACE_WARNINGS -Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports these falsely inside std::string and std::variant.
  list(APPEND HEADRACE_WARNINGS -Wno-restrict -Wno-maybe-uninitialized)
endif()

if(HEADRACE_TESTS)
  enable_testing()
  add_custom_target(headrace_tests)
endif()

# headrace_library(NAME SOURCES ... DEPENDS ... [TESTS ...] [TEST_DEPENDS ...])
# Defines headrace_NAME. Its tests link only it and what it depends on, so a call that points up
# the layout fails to link.
function(headrace_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPENDS;TESTS;TEST_DEPENDS" ${ARGN})
  add_library(headrace_${name} STATIC ${ARG_SOURCES})
  target_include_directories(headrace_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(headrace_${name} PRIVATE ${HEADRACE_WARNINGS})
  target_link_libraries(headrace_${name} PUBLIC ${ARG_DEPENDS})
  if(HEADRACE_TESTS AND ARG_TESTS)
    add_executable(${name}_test EXCLUDE_FROM_ALL ${ARG_TESTS})
    target_compile_options(${name}_test PRIVATE ${HEADRACE_WARNINGS} -O0)
    target_link_libraries(${name}_test
      PRIVATE headrace_${name} ${ARG_TEST_DEPENDS} GTest::gmock GTest::gtest_main)
    add_dependencies(headrace_tests ${name}_test)
    add_test(NAME ${name} COMMAND ${name}_test)
    set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  endif()
endfunction()
