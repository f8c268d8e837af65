#include "headrace/cli/serve.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <filesystem>

#include "headrace/base/log.h"
#include "headrace/base/thread_pool.h"
#include "headrace/cli/supervisor.h"
#include "headrace/data/servers.h"
#include "headrace/rpc/token.h"

namespace headrace::cli {
namespace {

StatusOr<rpc::Address> ParseFlag(const char* flag, const std::string& text) {
  StatusOr<rpc::Address> address = rpc::Address::Parse(text);
  if (!address.ok()) return WithContext(address.status(), flag);
  return address;
}

// The port may be left out.
StatusOr<rpc::Address> ParseAdvertise(const std::string& text) {
  if (text.empty()) return rpc::Address();
  StatusOr<rpc::Address> host_only = rpc::Address::Parse(text + ":0");
  return host_only.ok() ? host_only : ParseFlag("--advertise", text);
}

void RunUntilStopped(data::Server& server, const ServerFlags& flags, const Lifetime& lifetime) {
  if (!flags.quiet) {
    std::printf("listening on %s\n", server.address().ToString().c_str());
    std::fflush(stdout);
  }
  while (lifetime.Continue()) continue;
  server.Stop();
}

// Each process takes the next port, unless any port will do.
StatusOr<std::string> ForProcess(rpc::Address address, int process) {
  if (address.port + process > UINT16_MAX) return InvalidArgument("--processes: too few ports");
  if (address.port != 0) address.port += process;
  return address.ToString();
}

StatusOr<int> SuperviseWorkers(const WorkerFlags& flags, const data::WorkerOptions& options,
                               const Runtime& runtime, const Lifetime& lifetime) {
  std::vector<std::vector<std::string>> commands(flags.processes, runtime.self);
  for (int process = 0; process < flags.processes; ++process) {
    std::vector<std::string>& command = commands[process];
    HR_ASSIGN_OR_RETURN(const std::string listen, ForProcess(options.listen, process));
    command.insert(command.end(), {"worker", "--dispatcher", flags.dispatcher, "--listen", listen,
                                   "--threads", std::to_string(options.threads), "--memory",
                                   std::to_string(flags.memory_bytes / flags.processes),
                                   "--exit-with-parent", std::to_string(::getpid())});
    if (!flags.advertise.empty()) {
      HR_ASSIGN_OR_RETURN(const std::string advertise, ForProcess(options.advertise, process));
      command.insert(command.end(), {"--advertise", advertise});
    }
    if (!flags.server.token_file.empty()) {
      command.insert(command.end(), {"--token-file", flags.server.token_file});
    }
    if (flags.server.quiet) command.emplace_back("--quiet");
  }
  return Supervise(commands, lifetime);
}

}  // namespace

StatusOr<int> ServeDispatcher(const DispatcherFlags& flags) {
  if (!flags.server.quiet) SetLogLevel(LogLevel::kInfo);
  const Lifetime lifetime(flags.server.exit_with_parent);
  data::DispatcherOptions options{.worker_timeout = flags.worker_timeout};
  HR_ASSIGN_OR_RETURN(options.listen, ParseFlag("--listen", flags.server.listen));
  HR_ASSIGN_OR_RETURN(options.token, rpc::LoadToken(flags.server.token_file));
  HR_ASSIGN_OR_RETURN(const auto server, data::StartDispatcher(options));
  RunUntilStopped(*server, flags.server, lifetime);
  return 0;
}

StatusOr<int> ServeWorker(const WorkerFlags& flags, const std::vector<std::string>& arguments,
                          const Runtime& runtime) {
  if (!flags.server.quiet) SetLogLevel(LogLevel::kInfo);
  const Lifetime lifetime(flags.server.exit_with_parent);
  data::WorkerOptions options{
      .threads = flags.threads, .memory_bytes = flags.memory_bytes, .host = runtime.host};
  if (options.threads == 0) {
    options.threads = std::max(1, AvailableCpus() / std::max(1, flags.processes));
  }
  HR_ASSIGN_OR_RETURN(options.listen, ParseFlag("--listen", flags.server.listen));
  HR_ASSIGN_OR_RETURN(options.dispatcher, ParseFlag("--dispatcher", flags.dispatcher));
  HR_ASSIGN_OR_RETURN(options.advertise, ParseAdvertise(flags.advertise));
  HR_ASSIGN_OR_RETURN(options.token, rpc::LoadToken(flags.server.token_file));
  if (flags.processes > 0) return SuperviseWorkers(flags, options, runtime, lifetime);

  std::atomic<int> exit_status = 0;
  options.on_refused = [&](const Status& reason) {
    Log(LogLevel::kWarning, Message(reason));
    exit_status = kExitRefused;
    Lifetime::End();
  };
  std::atomic<bool> stuck = false;
  options.on_stuck = [&] {
    stuck = true;
    Lifetime::End();
  };
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::current_path(ignored);
  HR_ASSIGN_OR_RETURN(const auto server, data::StartWorker(options));
  RunUntilStopped(*server, flags.server, lifetime);
  std::fflush(nullptr);
  if (stuck) {
    // No thread can be stopped safely, so the process starts afresh.
    Log(LogLevel::kWarning, "a stage of a job that has ended does not return; restarting");
    std::filesystem::current_path(folder, ignored);
    std::vector<std::string> command = runtime.self;
    command.insert(command.end(), arguments.begin(), arguments.end());
    ::execv(command[0].c_str(), ArgumentVector(command).data());
    exit_status = 1;
  }
  ::_exit(exit_status);
}

}  // namespace headrace::cli
