add_subdirectory(arrow)
add_subdirectory(checkpoint)
add_subdirectory(example)
add_subdirectory(binary)
add_subdirectory(text)
add_subdirectory(arrays)

headrace_library(format_registry
  SOURCES registry.cc
  DEPENDS headrace_io headrace_proto headrace_tensor)

headrace_library(records
  DEPENDS headrace_binary_formats headrace_text_formats)
