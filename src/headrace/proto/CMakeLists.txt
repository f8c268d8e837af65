set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
foreach(name formats pipeline bookmark checkpoint data dispatcher_record coordination coordination_record
             stock_coordination graph session summary stock_data data_gateway status)
  set(stem ${generated}/headrace/proto/${name}.pb)
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc --cpp_out=${generated} -I${PROJECT_SOURCE_DIR}/src
            headrace/proto/${name}.proto
    DEPENDS ${name}.proto)
  list(APPEND sources ${stem}.cc ${stem}.h)
endforeach()

headrace_library(proto
  SOURCES ${sources}
  DEPENDS protobuf::libprotobuf)
target_include_directories(headrace_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
