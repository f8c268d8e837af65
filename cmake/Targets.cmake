set(HEADRACE_WARNINGS -Wall -Wextra -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports these falsely inside std::string and std::variant.
  list(APPEND HEADRACE_WARNINGS -Wno-restrict -Wno-maybe-uninitialized)
  # In a unity build it takes every source for a header, which must not use an anonymous namespace.
  list(APPEND HEADRACE_WARNINGS -Wno-subobject-linkage)
endif()

# The sources of a target are compiled as one unit, so that their headers are parsed and their
# templates are instantiated once. Two of them must not define the same name, even in an anonymous
# namespace. With -DCMAKE_UNITY_BUILD=OFF, the first build is slower and an edit compiles one file.
option(CMAKE_UNITY_BUILD "Compile the sources of each target as one unit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# GCC stops inlining when a large unit has grown by 40%. That would leave calls in hot code which
# are inlined when its file is compiled alone.
add_compile_options(
  $<$<AND:$<CXX_COMPILER_ID:GNU>,$<CONFIG:Release>>:--param=inline-unit-growth=200>)

# ccache makes a second build quick, as after `make clean` or a change of branch. It needs this
# sloppiness for precompiled headers, and the depend mode spares it a run of the preprocessor.
find_program(HEADRACE_CCACHE ccache)
if(HEADRACE_CCACHE AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU"
   AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
    env CCACHE_DEPEND=1 CCACHE_SLOPPINESS=pch_defines,time_macros ${HEADRACE_CCACHE})
endif()

# Parsing these takes longer than compiling most files. A precompiled header fits only the options
# that it was made with, -pthread among them. `make lint` does without, and so finds missing includes.
set(HEADRACE_COMMON_HEADERS
  <algorithm> <chrono> <cmath> <condition_variable> <deque> <functional> <map> <memory> <mutex>
  <optional> <set> <span> <thread> <unordered_map> <absl/container/inlined_vector.h>
  <absl/functional/function_ref.h> <absl/status/statusor.h> <absl/strings/str_cat.h>)
set(protobuf_headers
  <google/protobuf/extension_set.h> <google/protobuf/generated_message_util.h>
  <google/protobuf/io/coded_stream.h> <google/protobuf/message_lite.h>)
add_compile_options(-pthread)
file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(headrace_headers OBJECT ${PROJECT_BINARY_DIR}/empty.cc)
target_precompile_headers(headrace_headers PRIVATE ${HEADRACE_COMMON_HEADERS} ${protobuf_headers})

if(HEADRACE_TESTS)
  enable_testing()
  set(HEADRACE_TEST_SECONDS 300)
  if(HEADRACE_SANITIZE)
    set(HEADRACE_TEST_SECONDS 1800)
  endif()
  add_custom_target(headrace_tests)
  # Gold links the suites in less time than the default linker.
  find_program(HEADRACE_GOLD ld.gold)
  if(HEADRACE_GOLD AND NOT CMAKE_EXE_LINKER_FLAGS MATCHES -fuse-ld)
    set(HEADRACE_TEST_LINK_OPTIONS -fuse-ld=gold)
  endif()
  add_executable(headrace_test_headers EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cc)
  target_compile_options(headrace_test_headers PRIVATE -O0)
  target_link_libraries(headrace_test_headers PRIVATE GTest::gmock GTest::gtest_main)
  target_precompile_headers(headrace_test_headers PRIVATE
    ${HEADRACE_COMMON_HEADERS} ${protobuf_headers} <future> <gmock/gmock.h> <gtest/gtest.h>)
endif()

# Sets `result` to the files that `patterns` name and that no earlier call in this folder took.
function(headrace_take result patterns)
  set(files "")
  foreach(pattern IN LISTS patterns)
    set(matches ${pattern})
    if(pattern MATCHES "[*]")
      file(GLOB matches RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${pattern})
    endif()
    list(APPEND files ${matches})
  endforeach()
  get_property(taken DIRECTORY PROPERTY HEADRACE_TAKEN)
  list(REMOVE_ITEM files "" ${taken})
  set_property(DIRECTORY APPEND PROPERTY HEADRACE_TAKEN ${files})
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# headrace_library(NAME DEPENDS ... [keywords]) defines headrace_NAME, and the suite NAME_test.
#
#   SOURCES           Files or patterns, by default *.cc. What an earlier library of the folder has
#                     is left out. Files named *_test.cc or *testing.cc go to the suite.
#   SEPARATE          Sources that must stay out of the library's unity build.
#   OPTIONS           More options for the compiler.
#   COLD              The library is on no hot path, so a release compiles it with -O1.
#   SELF_REGISTERING  Every user links all of the library, so that its static initialisers run.
#   TESTS             More files for the suite.
#   TEST_DEPENDS      More libraries for the suite. It links only these, the library and DEPENDS, so
#                     a call that points up the layout fails to link.
function(headrace_library name)
  cmake_parse_arguments(ARG "COLD;SELF_REGISTERING" ""
    "SOURCES;SEPARATE;DEPENDS;OPTIONS;TESTS;TEST_DEPENDS" ${ARGN})
  if(NOT ARG_SOURCES)
    set(ARG_SOURCES *.cc)
  endif()
  headrace_take(tests "${ARG_TESTS}")
  headrace_take(sources "${ARG_SOURCES}")
  foreach(file IN LISTS sources)
    if(file MATCHES "(_test|testing)[.]cc$")
      list(APPEND tests ${file})
      list(REMOVE_ITEM sources ${file})
    endif()
  endforeach()

  set(target headrace_${name})
  add_library(${target} STATIC ${sources})
  set_property(SOURCE ${ARG_SEPARATE} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
  target_compile_options(${target} PRIVATE ${HEADRACE_WARNINGS} ${ARG_OPTIONS})
  target_link_libraries(${target} PUBLIC ${ARG_DEPENDS})
  if(ARG_OPTIONS)
    target_precompile_headers(${target} PRIVATE ${HEADRACE_COMMON_HEADERS})
  else()
    target_precompile_headers(${target} REUSE_FROM headrace_headers)
  endif()
  if(ARG_COLD)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
  if(ARG_SELF_REGISTERING)
    target_link_options(${target} INTERFACE
      "LINKER:--whole-archive,$<TARGET_FILE:$<TARGET_NAME:${target}>>,--no-whole-archive")
  endif()

  if(HEADRACE_TESTS AND tests)
    add_executable(${name}_test EXCLUDE_FROM_ALL ${tests})
    target_compile_options(${name}_test PRIVATE ${HEADRACE_WARNINGS} -O0)
    target_precompile_headers(${name}_test REUSE_FROM headrace_test_headers)
    target_link_libraries(${name}_test
      PRIVATE ${target} ${ARG_TEST_DEPENDS} GTest::gmock GTest::gtest_main)
    target_link_options(${name}_test PRIVATE ${HEADRACE_TEST_LINK_OPTIONS})
    add_dependencies(headrace_tests ${name}_test)
    add_test(NAME ${name} COMMAND ${name}_test)
    set_tests_properties(${name} PROPERTIES TIMEOUT ${HEADRACE_TEST_SECONDS}
      ENVIRONMENT HEADRACE_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)
  endif()
endfunction()
