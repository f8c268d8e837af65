#include <atomic>
#include <thread>

#include "headrace/base/log.h"
#include "headrace/base/thread_pool.h"
#include "headrace/cli/admin_server.h"
#include "headrace/cli/lifetime.h"
#include "headrace/cli/subcommands.h"
#include "headrace/coordination/agent/agent.h"
#include "headrace/ops/op.h"
#include "headrace/session/server.h"

namespace headrace::cli {
namespace {

using coordination::Agent;

constexpr std::chrono::milliseconds kRetryDelay(250);

// Whether a retry would fail in the same way.
bool IsRefusal(const Status& status) {
  return absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status) ||
         absl::IsInvalidArgument(status) || absl::IsUnimplemented(status) ||
         absl::IsNotFound(status);
}

// Joins a graph server to the coordinator's run, and to each later run. It aborts the server's
// steps when a task fails, and stops the process if the coordinator refuses it.
class CoordinatorWatcher {
 public:
  // Borrows `server`.
  CoordinatorWatcher(session::Server& server, TaskName task, coordination::Client client)
      : server_(server),
        task_(std::move(task)),
        client_(std::move(client)),
        thread_(NamedThread("headrace-member", [this] { Run(); })) {}

  ~CoordinatorWatcher() { Leave().IgnoreError(); }

  // Gives the coordinator's refusal, if there was one.
  Status Leave() {
    is_leaving_ = true;
    if (thread_.joinable()) thread_.join();
    return refusal_;
  }

 private:
  void Run() {
    const Agent::Options options{
        .task = task_, .devices = {server_.device()}, .wait_for_all = false};
    for (Status last; !is_leaving_;) {
      const auto agent = Agent::Join(options, client_, wait_);
      if (IsRefusal(agent.status())) {
        refusal_ = agent.status();
        return Lifetime::End();
      }
      if (agent.ok()) Log(LogLevel::kInfo, "joined " + client_.name);
      const Status end = agent.ok() ? Watch(**agent) : agent.status();
      if (is_leaving_) return;
      if (agent.ok()) server_.AbortSteps(Error(StatusCode::kAborted, end.message()), {});
      if (agent.ok() || end != last) Log(LogLevel::kWarning, Message(end));
      if (!agent.ok()) std::this_thread::sleep_for(kRetryDelay);
      last = end;
    }
  }

  // Returns why the run has ended.
  // A recoverable task's failure does not end the run, but it may leave a step waiting.
  Status Watch(Agent& agent) {
    std::vector<v1::TaskStatus> before;
    for (std::optional<uint64_t> version;;) {
      HR_ASSIGN_OR_RETURN(Agent::States states, agent.Watch(version, wait_));
      for (size_t i = 0; i < std::min(before.size(), states.tasks.size()); ++i) {
        const v1::TaskStatus& now = states.tasks[i];
        if (before[i].state() != v1::TaskStatus::ALIVE) continue;
        if (now.state() != v1::TaskStatus::FAILED && now.incarnation() == before[i].incarnation())
          continue;
        const TaskName task{now.task().job(), now.task().index()};
        const std::string what = task.ToString() + " has failed";
        Log(LogLevel::kWarning, what);
        server_.AbortSteps(Error(StatusCode::kAborted, what),
                           {.job = task.job, .task = task.index});
      }
      version = states.version;
      before = std::move(states.tasks);
    }
  }

  session::Server& server_;
  const TaskName task_;
  const coordination::Client client_;
  std::atomic<bool> is_leaving_ = false;
  const Wait wait_{.go_on = [this] { return !is_leaving_; }};
  Status refusal_;  // Written only by thread_.
  std::thread thread_;
};

StatusOr<session::Options> MakeOptions(const GraphServerFlags& flags) {
  session::Options options = flags.options;
  options.is_coordinated = !flags.coordinator.empty();
  if (!flags.cluster.empty()) {
    HR_ASSIGN_OR_RETURN(options.cluster, ClusterOfFlag(flags.cluster));
    HR_RETURN_IF_ERROR(
        OfFlag("--job and --task", options.cluster.AddressOf(options.task)).status());
  }
  HR_ASSIGN_OR_RETURN(const std::optional<DataRoot> files, DataRootOfFlag(flags.data_root));
  if (files) options.files = *files;
  return options;
}

StatusOr<Address> ListenAddress(const GraphServerFlags& flags, const session::Options& options) {
  if (!flags.server.listen.empty()) return AddressOfFlag("--listen", flags.server.listen);
  return flags.cluster.empty() ? Address::Parse(kGraphServerAddress)
                               : options.cluster.AddressOf(options.task);
}

}  // namespace

StatusOr<int> ServeGraphs(const GraphServerFlags& flags) {
  if (flags.list_ops) {
    for (const ops::Op& op : ops::AllOps())
      std::printf("%s\t%s\n", op.family.c_str(), op.spec.signature);
    return 0;
  }
  if (!flags.server.quiet) SetLogLevel(LogLevel::kInfo);
  const Lifetime lifetime(flags.server.exit_with_parent);
  HR_ASSIGN_OR_RETURN(const session::Options options, MakeOptions(flags));
  AdminServer admin_server("server", flags.server);
  session::Server::Access access{.admin = admin_server.Acceptor()};
  HR_ASSIGN_OR_RETURN(access.listen, ListenAddress(flags, options));
  HR_ASSIGN_OR_RETURN(access.trust, TrustOfFlag(flags.trust));
  HR_ASSIGN_OR_RETURN(access.credentials, TakeCredentials(flags.server));
  std::optional<coordination::Client> coordinator;
  if (options.is_coordinated) {
    HR_ASSIGN_OR_RETURN(const Locator address,
                        OfFlag("--coordinator", Locator::Parse(flags.coordinator)));
    HR_ASSIGN_OR_RETURN(coordinator, coordination::TcpClient(address, access.credentials));
  }
  HR_ASSIGN_OR_RETURN(const auto server, session::Server::Start(options, access));
  Log(LogLevel::kInfo, "serving " + server->device());
  std::optional<CoordinatorWatcher> watcher;
  if (coordinator) watcher.emplace(*server, options.task, *std::move(coordinator));
  const auto describe = [&](v1::ServerStatus& status) {
    status.mutable_graphs()->set_device(server->device());
  };
  HR_RETURN_IF_ERROR(admin_server.Serve(server->address(), access.credentials, lifetime, describe));
  if (watcher) HR_RETURN_IF_ERROR(WithContext(watcher->Leave(), "--coordinator"));
  return 0;
}

}  // namespace headrace::cli
