headrace_library(base
  DEPENDS absl::status absl::statusor absl::strings absl::time Threads::Threads)
