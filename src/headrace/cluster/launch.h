// What the launcher that started this process says of it, in environment variables.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "headrace/base/status.h"
#include "headrace/cluster/cluster_spec.h"

namespace headrace {

using Variables = std::function<std::optional<std::string>(const std::string& name)>;
std::optional<std::string> ProcessVariable(const std::string& name);

struct Launch {
  std::string evidence;  // For messages, for example "WORLD_SIZE=8".
  TaskName task;
  // The rank counts only tasks that train. The size is unset if the launcher does not give it.
  uint32_t rank = 0;
  std::optional<uint32_t> world_size;
  // The addresses that the launcher tells. Where it gives only hosts, their tasks' ports count up
  // from `port`.
  std::function<StatusOr<ClusterSpec>(uint16_t port)> cluster;
};

// Tries torchrun, TF_CONFIG, Horovod, MPI, Slurm and Kubernetes indexed jobs, in that order,
// because an inner launcher leaves an outer one's variables in place. None if there is no sign of
// any. Fails if there are signs of several tasks, and none of this one's rank.
StatusOr<std::optional<Launch>> FindLaunch(const Variables& variables = ProcessVariable);

// Expands Slurm's host lists: "gpu[08-10,12],r[1-2]n[1-2]" gives gpu08, gpu09, gpu10, gpu12, r1n1,
// r1n2, r2n1 and r2n2.
StatusOr<std::vector<std::string>> ExpandHostList(const std::string& text);

// Expands Slurm's task counts: "2(x3),1" gives 2, 2, 2 and 1.
StatusOr<std::vector<uint32_t>> ExpandCounts(const std::string& text);

}  // namespace headrace
