# Finds all that the build needs, or names all that is missing in one command. CMake leaves an
# indented line of a message unwrapped, so that the command can be copied.

if(NOT DEFINED CMAKE_CXX_COMPILER)
  include(CheckLanguage)
  check_language(CXX)
  set(compiler ${CMAKE_CXX_COMPILER})
  # The check would remember a failure, and forget any arguments in $CXX.
  unset(CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)
  if(NOT compiler)
    file(STRINGS ${PROJECT_SOURCE_DIR}/scripts/packages/build.txt packages REGEX "^[^#]")
    list(JOIN packages " " packages)
    message(FATAL_ERROR
      "Headrace needs a C++ compiler, and none that works was found. "
      "On Debian, this installs one, and the libraries:\n  sudo apt-get install ${packages}\n")
  endif()
endif()
enable_language(CXX)

set(HEADRACE_MISSING "")
include(${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake)

# Programs that use the installed package need none of these.
headrace_need(Protobuf_PROTOC_EXECUTABLE protobuf-compiler)
headrace_need_package(CLI11 libcli11-dev)
headrace_need_module(PROMETHEUS prometheus-cpp-core prometheus-cpp-dev)
if(SKBUILD)
  headrace_need_package(Python python3-dev 3.11 COMPONENTS Interpreter Development.Module)
endif()
if(HEADRACE_TESTS)
  headrace_need_package(GTest libgtest-dev)
  headrace_need("TARGET;GTest::gmock" libgmock-dev)
endif()

if(HEADRACE_MISSING)
  list(REMOVE_DUPLICATES HEADRACE_MISSING)
  list(SORT HEADRACE_MISSING)
  list(JOIN HEADRACE_MISSING " " packages)
  message(FATAL_ERROR
    "Headrace needs packages that were not found. "
    "On Debian, run:\n  sudo apt-get install ${packages}\n")
endif()
