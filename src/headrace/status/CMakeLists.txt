headrace_library(status COLD
  DEPENDS headrace_proto headrace_rpc headrace_text_formats)

add_subdirectory(http)
