set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
headrace_take(protos *.proto)
foreach(proto IN LISTS protos)
  cmake_path(GET proto STEM name)
  set(stem ${generated}/headrace/proto/${name}.pb)
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc --cpp_out=${generated} -I${PROJECT_SOURCE_DIR}/src
            headrace/proto/${proto}
    DEPENDS ${proto})
  list(APPEND sources ${stem}.cc ${stem}.h)
endforeach()

headrace_library(proto
  SOURCES ${sources}
  DEPENDS protobuf::libprotobuf)
target_include_directories(headrace_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)

# protoc gives two static arrays the same names in every file. In the unity build, each file's get a
# suffix. The header comes first, because it has members of those names.
set_target_properties(headrace_proto PROPERTIES
  UNITY_BUILD_UNIQUE_ID FILE_ID
  UNITY_BUILD_CODE_BEFORE_INCLUDE [[
#ifndef schemas
#include <google/protobuf/generated_message_reflection.h>
#define PASTE(name, id) name##id
#define WITH_ID(name, id) PASTE(name, id)
#define schemas WITH_ID(schemas_, FILE_ID)
#define file_default_instances WITH_ID(file_default_instances_, FILE_ID)
#endif]])
