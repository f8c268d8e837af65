// The dispatcher subcommand, after its flags have been read.
#pragma once

#include <string>

#include "headrace/cli/server_flags.h"
#include "headrace/service/defaults.h"

namespace headrace::cli {

struct DispatcherFlags {
  ServerFlags server = {.listen = "127.0.0.1:5050"};
  Duration worker_timeout = service::kDefaultWorkerTimeout;
  Duration job_timeout = service::kDefaultJobTimeout;
  std::string state_dir;
  std::string deployment_mode = "hybrid";
  GuestFlags guests;
  uint32_t tasks_per_worker = 0;  // Zero: the gateway's default.
  uint32_t lanes = 0;
};

// Returns an exit status, or an error that kept the server from running.
StatusOr<int> ServeDispatcher(const DispatcherFlags& flags);

}  // namespace headrace::cli
