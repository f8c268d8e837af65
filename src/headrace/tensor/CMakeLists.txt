headrace_library(tensor
  DEPENDS headrace_base absl::inlined_vector)
