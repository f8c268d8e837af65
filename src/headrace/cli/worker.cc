#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "headrace/base/log.h"
#include "headrace/base/thread_pool.h"
#include "headrace/cli/admin_server.h"
#include "headrace/cli/subcommands.h"
#include "headrace/cli/supervisor.h"
#include "headrace/compat/tf_data/gateway/adapters.h"
#include "headrace/compat/tf_data/importer/importer.h"
#include "headrace/service/placement.h"
#include "headrace/service/servers.h"

namespace headrace::cli {
namespace {

// Each process takes the next port, unless any port will do.
StatusOr<std::string> ForProcess(Address address, int process) {
  if (address.port + process > UINT16_MAX) return InvalidArgument("--processes: too few ports");
  if (address.port != 0) address.port += process;
  return address.ToString();
}

StatusOr<int> SuperviseWorkers(const WorkerFlags& flags, const service::WorkerOptions& options,
                               const Runtime& runtime, const Lifetime& lifetime) {
  std::vector<std::vector<std::string>> commands(flags.processes, runtime.self);
  for (int process = 0; process < flags.processes; ++process) {
    std::vector<std::string>& command = commands[process];
    HR_ASSIGN_OR_RETURN(const std::string listen, ForProcess(options.listen, process));
    command.insert(command.end(), {"worker", "--dispatcher", flags.dispatcher, "--listen", listen,
                                   "--threads", std::to_string(options.threads), "--memory",
                                   std::to_string(flags.memory_bytes / flags.processes),
                                   "--exit-with-parent", std::to_string(::getpid())});
    command.insert(command.end(),
                   {"--cache", std::to_string(flags.cache_bytes / flags.processes),
                    "--drain-timeout", absl::StrCat(flags.drain_timeout.count(), "ns")});
    if (!flags.cache_dir.empty()) command.push_back("--cache-dir=" + flags.cache_dir);
    command.push_back(absl::StrCat("--cache-size=", flags.cache_dir_bytes));
    for (const std::string& tag : options.tags) command.push_back("--tag=" + tag);
    for (const std::string& network : flags.stock.trust) command.push_back("--trust=" + network);
    if (!flags.stock.data_root.empty()) command.push_back("--data-root=" + flags.stock.data_root);
    if (!flags.server.advertise.empty()) {
      HR_ASSIGN_OR_RETURN(const std::string advertise, ForProcess(options.advertise, process));
      command.insert(command.end(), {"--advertise", advertise});
    }
    if (!flags.server.http.empty()) {
      HR_ASSIGN_OR_RETURN(const Address first, AddressOfFlag("--http", flags.server.http));
      HR_ASSIGN_OR_RETURN(const std::string http, ForProcess(first, process));
      command.insert(command.end(), {"--http", http});
    }
    if (flags.server.quiet) command.emplace_back("--quiet");
    if (!flags.server.prints_address) command.emplace_back("--no-print-address");
  }
  return Supervise(commands, options.credentials.token, flags.drain_timeout, lifetime);
}

// Returns only if it fails.
void ExecAgain(const Runtime& runtime, std::vector<std::string> arguments,
               const rpc::Token& token) {
  const StatusOr<FileDescriptor> file = TokenDescriptor(token);
  if (!file.ok()) return;
  const std::string flag = absl::StrCat(kTokenDescriptorFlag, "=");
  std::erase_if(arguments, [&](const std::string& each) { return each.starts_with(flag); });
  arguments.insert(arguments.begin() + 1, absl::StrCat(flag, file->get()));
  arguments.insert(arguments.begin(), runtime.self.begin(), runtime.self.end());
  ::execv(arguments[0].c_str(), service::ExecPointers(arguments).data());
}

StatusOr<int> Serve(const WorkerFlags& flags, const std::vector<std::string>& arguments,
                    const Runtime& runtime, const SupervisorPipe& supervisor) {
  if (!flags.server.quiet) SetLogLevel(LogLevel::kInfo);
  const Lifetime lifetime(flags.server.exit_with_parent);
  service::WorkerOptions options{
      .threads = flags.threads,
      .memory_bytes = flags.memory_bytes,
      .cache_bytes = flags.cache_bytes,
      .disk_cache = CacheOptions::For(flags.cache_dir, flags.cache_dir_bytes)};
  for (const std::string& tag : flags.tags) {
    HR_ASSIGN_OR_RETURN(options.tags.emplace_back(), OfFlag("--tag", service::ParseTag(tag)));
  }
  if (options.threads == 0) {
    options.threads = std::max(1, AvailableCpus() / std::max(1, flags.processes));
  }
  HR_ASSIGN_OR_RETURN(options.listen, AddressOfFlag("--listen", flags.server.listen));
  HR_ASSIGN_OR_RETURN(options.dispatcher, OfFlag("--dispatcher", Locator::Parse(flags.dispatcher)));
  HR_ASSIGN_OR_RETURN(options.advertise, ParseAdvertise(flags.server.advertise));
  HR_ASSIGN_OR_RETURN(options.credentials, TakeCredentials(flags.server));
  HR_ASSIGN_OR_RETURN(const auto trust, TrustOfFlag(flags.stock.trust));
  HR_ASSIGN_OR_RETURN(const std::optional<DataRoot> files, DataRootOfFlag(flags.stock.data_root));
  if (flags.processes > 0) return SuperviseWorkers(flags, options, runtime, lifetime);

  const compat::GraphImporter importer(files.value_or(DataRoot()));
  const auto adapter = compat::tf_data::MakeWorkerAdapter(trust, flags.cache_bytes);
  service::Launcher launcher(std::make_shared<service::ForkServer>(runtime.fork_server));
  if (!runtime.fork_server.arguments.empty()) options.launcher = &launcher;
  options.importer = &importer;
  options.adapter = adapter.get();
  std::atomic<int> exit_status = 0;
  AdminServer admin_server("worker", flags.server);
  options.admin = admin_server.Acceptor();
  options.on_refused = [&](const Status& reason) {
    if (reason.code() == service::kPoolShutDown) {
      Log(LogLevel::kInfo, "the pool has been shut down; stopping");
      return admin_server.Finish();
    }
    Log(LogLevel::kWarning, Message(reason));
    exit_status = kExitRefused;
    Lifetime::End();
  };
  std::atomic<bool> stuck = false;
  options.on_stuck = [&] {
    if (!stuck.exchange(true)) Lifetime::End();
  };
  HR_ASSIGN_OR_RETURN(const auto server, service::StartWorker(options));
  const auto describe = std::bind_front(&service::Server::Describe, server.get());
  const Status served =
      admin_server.Serve(server->address(), options.credentials, lifetime, describe, [&] {
        server->Drain();
        // A signal to the process group reaches a supervised worker twice, so it ignores a second
        // one. If that was meant, the supervisor kills it.
        WaitAtMost(flags.drain_timeout, [&] {
          return server->drained() || (Lifetime::IsUrgent() && !supervisor.is_supervised());
        });
      });
  server->Stop();
  launcher.AwaitEnd(service::kProcessEndTime);
  std::fflush(nullptr);
  if (!served.ok()) {
    exit_status = PrintError(served, kExitRefused);
  } else if (admin_server.is_finished()) {
    exit_status = 0;
    supervisor.Report(StopReason::kFinished);
  } else if (stuck && exit_status == 0 && !Lifetime::IsSignalled()) {
    // No thread can be stopped safely, so the process starts afresh.
    Log(LogLevel::kWarning, "a read that nobody waits for does not return; restarting");
    if (!supervisor.is_supervised()) ExecAgain(runtime, arguments, options.credentials.token);
    exit_status = 1;
  }
  if (exit_status == kExitRefused) supervisor.Report(StopReason::kRefused);
  ::_exit(exit_status);
}

}  // namespace

StatusOr<int> ServeWorker(const WorkerFlags& flags, const std::vector<std::string>& arguments,
                          const Runtime& runtime) {
  const SupervisorPipe supervisor(flags.supervisor_descriptor);
  StatusOr<int> exit_status = Serve(flags, arguments, runtime, supervisor);
  if (!exit_status.ok()) supervisor.Report(StopReason::kRefused);
  return exit_status;
}

}  // namespace headrace::cli
