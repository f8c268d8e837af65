headrace_library(example
  SOURCES columns.cc elements.cc wire.cc
  DEPENDS headrace_proto headrace_tensor headrace_utf8
  TESTS example_test.cc)
