headrace_library(base
  SOURCES buffer.cc random.cc status.cc
  DEPENDS absl::status absl::statusor absl::strings absl::time Threads::Threads)
