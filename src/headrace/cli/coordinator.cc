#include "headrace/base/log.h"
#include "headrace/cli/admin_server.h"
#include "headrace/cli/subcommands.h"
#include "headrace/compat/coordination/coordination_gateway.h"
#include "headrace/rpc/tcp.h"

namespace headrace::cli {
namespace {

using coordination::TaskList;

StatusOr<TaskList> TaskListOf(const CoordinatorFlags& flags) {
  if (flags.cluster.empty()) return OfFlag("--tasks", TaskList::FromCounts(flags.tasks));
  HR_ASSIGN_OR_RETURN(const ClusterSpec spec, ClusterOfFlag(flags.cluster));
  return TaskList(spec.Tasks());
}

StatusOr<coordination::Options> MakeOptions(const CoordinatorFlags& flags) {
  coordination::Options options = flags.options;
  HR_ASSIGN_OR_RETURN(options.tasks, TaskListOf(flags));
  for (const std::string& job : flags.recoverable) {
    if (options.tasks.SizeOf(job) == 0)
      return InvalidArgument("--recoverable: there is no job '", job, "'");
    options.recoverable_jobs.insert(job);
  }
  return options;
}

// Our agents and stock clients share one port, and are told apart by their first byte.
class Servers {
 public:
  explicit Servers(const coordination::Options& options)
      : service_(options), gateway_(service_, options.tasks) {}

  // In this order, so that stock clients hear that their calls have ended.
  ~Servers() {
    service_.Stop();
    gateway_.Stop();
    loop_ = nullptr;
    stock_ = nullptr;
  }

  StatusOr<Address> Start(const Address& address, const rpc::Credentials& credentials,
                          rpc::Trust trust, rpc::Accept admin, Durability durability) {
    HR_RETURN_IF_ERROR(service_.Start(
        std::move(durability), std::bind_front(&compat::CoordinationGateway::OnReply, &gateway_)));
    stock_ = rpc::UnaryServer::Start({.service = &gateway_,
                                      .trust = std::move(trust),
                                      .request_bytes_max = coordination::kRequestBytesMax},
                                     credentials.tls);
    HR_ASSIGN_OR_RETURN(loop_, rpc::TcpLoop::Make());
    return loop_->Listen(address,
                         {.credentials = credentials,
                          .method = coordination::kMethod,
                          .frame_bytes_max = coordination::kRequestBytesMax,
                          .other_methods = {{rpc::kAdminMethod, std::move(admin)}}},
                         service_.Acceptor(),
                         std::bind_front(&rpc::UnaryServer::Adopt, stock_.get()));
  }

  void Describe(v1::ServerStatus& status) { service_.Describe(*status.mutable_run()); }

 private:
  coordination::Service service_;
  compat::CoordinationGateway gateway_;
  std::unique_ptr<rpc::UnaryServer> stock_;
  std::unique_ptr<rpc::TcpLoop> loop_;
};

}  // namespace

StatusOr<int> ServeCoordinator(const CoordinatorFlags& flags) {
  if (!flags.server.quiet) SetLogLevel(LogLevel::kInfo);
  const Lifetime lifetime(flags.server.exit_with_parent);
  HR_ASSIGN_OR_RETURN(const coordination::Options options, MakeOptions(flags));
  HR_ASSIGN_OR_RETURN(const Address listen, AddressOfFlag("--listen", flags.server.listen));
  HR_ASSIGN_OR_RETURN(rpc::Trust trust, TrustOfFlag(flags.trust));
  HR_ASSIGN_OR_RETURN(const rpc::Credentials credentials, TakeCredentials(flags.server));
  Status failure;  // Read once the servers' threads have ended.
  Durability durability{.on_failure = [&](const Status& status) {
    failure = status;
    Lifetime::End();
  }};
  if (!flags.state_dir.empty()) {
    HR_ASSIGN_OR_RETURN(durability.journal,
                        OpenJournal(flags.state_dir, "coordinator", coordination::kJournalVersion));
  }
  {
    AdminServer admin_server("coordinator", flags.server);
    Servers servers(options);
    HR_ASSIGN_OR_RETURN(const Address address,
                        servers.Start(listen, credentials, std::move(trust),
                                      admin_server.Acceptor(), std::move(durability)));
    Log(LogLevel::kInfo, "tasks: " + options.tasks.Describe());
    HR_RETURN_IF_ERROR(admin_server.Serve(address, credentials, lifetime,
                                          std::bind_front(&Servers::Describe, &servers)));
  }
  HR_RETURN_IF_ERROR(failure);
  return 0;
}

}  // namespace headrace::cli
