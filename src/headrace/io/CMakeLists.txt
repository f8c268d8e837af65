headrace_library(io
  SOURCES data_root.cc file.cc
  DEPENDS headrace_base)
