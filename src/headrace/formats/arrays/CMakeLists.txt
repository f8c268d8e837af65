headrace_library(array_formats
  DEPENDS headrace_text_formats)
