// The coordinator subcommand, after its flags have been read.
#pragma once

#include <string>
#include <vector>

#include "headrace/cli/server_flags.h"
#include "headrace/coordination/coordinator/hall.h"

namespace headrace::cli {

struct CoordinatorFlags {
  ServerFlags server = {.listen = "127.0.0.1:5051"};
  std::vector<std::string> tasks;
  std::string cluster;
  std::vector<std::string> recoverable;
  std::vector<std::string> trust;
  std::string state_dir;
  coordination::Options options;  // All but the roster and the recoverable jobs.
};

// Returns an exit status, or an error that kept the server from running.
StatusOr<int> ServeCoordinator(const CoordinatorFlags& flags);

}  // namespace headrace::cli
