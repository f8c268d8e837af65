# Any compiler builds the targets, and a test runs their seeds. Only `make fuzz` links the fuzzer.
headrace_take(programs "main.cc;seeds_test.cc")
headrace_take(targets *.cc)
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL ${targets}
  ${PROJECT_SOURCE_DIR}/src/headrace/media/image_testing.cc)
target_link_libraries(fuzz_targets
  PUBLIC headrace_array_formats headrace_service_client headrace_importer headrace_session
         headrace_arrow GTest::gtest z)
target_compile_definitions(fuzz_targets
  PRIVATE HEADRACE_IMAGE_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/images")

add_executable(fuzz_test EXCLUDE_FROM_ALL seeds_test.cc)
target_link_libraries(fuzz_test PRIVATE fuzz_targets GTest::gtest_main)
add_dependencies(headrace_tests fuzz_test)
add_test(NAME fuzz COMMAND fuzz_test)
set_tests_properties(fuzz PROPERTIES TIMEOUT ${HEADRACE_TEST_SECONDS})

add_executable(fuzzer EXCLUDE_FROM_ALL main.cc)
target_link_libraries(fuzzer PRIVATE fuzz_targets)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)

# As for a program, since the precompiled header is made for one.
target_compile_options(fuzz_targets PRIVATE -fPIE)
foreach(target fuzz_targets fuzz_test fuzzer)
  target_compile_options(${target} PRIVATE ${HEADRACE_WARNINGS} -O0)
  target_precompile_headers(${target} REUSE_FROM headrace_test_headers)
endforeach()
