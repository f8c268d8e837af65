// The worker subcommand, after its flags have been read.
#pragma once

#include <string>
#include <vector>

#include "headrace/cli/command.h"
#include "headrace/cli/server_flags.h"
#include "headrace/service/defaults.h"

namespace headrace::cli {

struct WorkerFlags {
  ServerFlags server = {.listen = "127.0.0.1:0"};
  std::string dispatcher;
  int supervisor_descriptor = -1;
  int processes = 0;  // Zero: serve in this process.
  int threads = 0;    // Zero: an equal share of the CPUs.
  size_t memory_bytes = service::DefaultMemoryBytes();
  size_t cache_bytes = service::DefaultMemoryBytes();
  Duration drain_timeout = service::kDefaultDrainTimeout;
  std::vector<std::string> tags;
  GuestFlags guests;
};

// Returns an exit status, or an error that kept the server from running.
// `arguments` are those that `flags` were read from.
StatusOr<int> ServeWorker(const WorkerFlags& flags, const std::vector<std::string>& arguments,
                          const Runtime& runtime);

}  // namespace headrace::cli
