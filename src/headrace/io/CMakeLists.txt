headrace_library(io
  SOURCES file.cc
  DEPENDS headrace_base)
