#pragma once

#include "headrace/base/clock.h"
#include "headrace/cluster/cluster_spec.h"
#include "headrace/ops/kernel.h"

namespace headrace::session {

struct Options {
  ClusterSpec cluster;  // It needs only the tasks that this one talks to, and may be empty.
  TaskName task = {"localhost", 0};
  uint32_t replica = 0;
  DataRoot files;
  size_t tensor_bytes_max = ops::kTensorBytesMax;
  int threads = 0;                                    // For kernels. Zero: one for each CPU.
  Duration session_timeout = std::chrono::hours(24);  // Zero: never.
  // If set, a step that loses a task fails with Aborted instead of Unavailable. So the code is the
  // same whether the step or the coordinator notices first.
  bool is_coordinated = false;
};

}  // namespace headrace::session
