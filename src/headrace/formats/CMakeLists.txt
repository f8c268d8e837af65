add_subdirectory(checkpoint)
add_subdirectory(example)
add_subdirectory(binary)
add_subdirectory(text)

headrace_library(records
  DEPENDS headrace_binary_formats headrace_text_formats)
