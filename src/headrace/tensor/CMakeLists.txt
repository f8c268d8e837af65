headrace_library(tensor
  SOURCES codec.cc element.cc pad.cc stack.cc tensor.cc
  DEPENDS headrace_base absl::inlined_vector
  TESTS tensor_test.cc)
