// Each subcommand's flags, and the function that runs it. A Serve function returns an exit status,
// or the error that kept its server from running.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/base/status.h"
#include "headrace/cli/command.h"
#include "headrace/cli/server_flags.h"
#include "headrace/coordination/coordinator/context.h"
#include "headrace/service/defaults.h"
#include "headrace/session/options.h"

namespace headrace::cli {

struct DispatcherFlags {
  ServerFlags server = {.listen = "127.0.0.1:5050"};
  Duration worker_timeout = service::kDefaultWorkerTimeout;
  Duration job_timeout = service::kDefaultJobTimeout;
  std::string state_dir;
  std::string deployment_mode = "hybrid";
  StockClientFlags stock;
  uint32_t tasks_per_worker = 0;  // Zero: the gateway's default.
  uint32_t lanes = 0;
};

StatusOr<int> ServeDispatcher(const DispatcherFlags& flags);

struct WorkerFlags {
  ServerFlags server = {.listen = "127.0.0.1:0"};
  std::string dispatcher;
  int supervisor_descriptor = -1;
  int processes = 0;  // Zero: serve in this process.
  int threads = 0;    // Zero: an equal share of the CPUs.
  size_t memory_bytes = service::DefaultMemoryBytes();
  size_t cache_bytes = service::DefaultMemoryBytes();
  std::string cache_dir;
  size_t cache_dir_bytes = 0;  // Zero: by the size of the disk.
  Duration drain_timeout = service::kDefaultDrainTimeout;
  std::vector<std::string> tags;
  StockClientFlags stock;
};

// `arguments` are those that `flags` were read from.
StatusOr<int> ServeWorker(const WorkerFlags& flags, const std::vector<std::string>& arguments,
                          const Runtime& runtime);

struct CoordinatorFlags {
  ServerFlags server = {.listen = "127.0.0.1:5051"};
  std::vector<std::string> tasks;
  std::string cluster;
  std::vector<std::string> recoverable;
  std::vector<std::string> trust;
  std::string state_dir;
  coordination::Options options;  // All but the task list and the recoverable jobs.
};

StatusOr<int> ServeCoordinator(const CoordinatorFlags& flags);

inline constexpr char kGraphServerAddress[] = "127.0.0.1:5052";

struct GraphServerFlags {
  ServerFlags server;
  std::string cluster;
  std::vector<std::string> trust;
  std::string data_root;
  std::string coordinator;
  bool list_ops = false;
  session::Options options;  // All but the cluster and the files.
};

StatusOr<int> ServeGraphs(const GraphServerFlags& flags);

struct AdminFlags {
  std::string address;
  std::string token_file;
  Duration timeout;
  bool json = false;
  bool watch = false;
};

// Each returns an exit status, which is 1 if the server does not answer, or an error in the flags.
StatusOr<int> ShowStatus(const AdminFlags& flags);
StatusOr<int> StopServer(const AdminFlags& flags);

}  // namespace headrace::cli
