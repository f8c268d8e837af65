cmake_minimum_required(VERSION 3.25)
project(headrace VERSION 0.2.0 LANGUAGES NONE)

option(HEADRACE_TESTS "Define the C++ tests; the target headrace_tests builds them" OFF)
set(HEADRACE_SANITIZE "" CACHE STRING "The value of -fsanitize, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/Prerequisites.cmake)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(HEADRACE_SANITIZE)
  # NDEBUG stays: Debian's libraries were built with it, and it changes their classes.
  add_compile_options(-fsanitize=${HEADRACE_SANITIZE} -fno-sanitize-recover=all
    -O1 -g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${HEADRACE_SANITIZE})
endif()

include(cmake/Targets.cmake)

# From the lowest floor up.
foreach(folder base proto tensor io journal cluster media formats ops pipeline sources stages graph rpc service
               loader coordination session status compat cli)
  add_subdirectory(src/headrace/${folder})
endforeach()

include(cmake/Install.cmake)
add_subdirectory(bench)
add_subdirectory(examples)
if(HEADRACE_TESTS)
  add_subdirectory(fuzz)
endif()
if(SKBUILD)
  add_subdirectory(python)
endif()
