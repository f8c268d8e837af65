#include "headrace/base/log.h"
#include "headrace/cli/admin_server.h"
#include "headrace/cli/subcommands.h"
#include "headrace/compat/tf_data/gateway/adapters.h"
#include "headrace/service/placement.h"
#include "headrace/service/servers.h"

namespace headrace::cli {
namespace {

// A worker that has lost its link dials again within this time, and then hears of the shutdown.
constexpr Duration kPoolShutdownTime = std::chrono::milliseconds(1500);

StatusOr<std::unique_ptr<service::DispatcherAdapter>> MakeGateway(
    const DispatcherFlags& flags, const service::DispatcherOptions& options) {
  compat::tf_data::GatewayOptions gateway{.worker_timeout = options.worker_timeout,
                                          .job_timeout = options.job_timeout,
                                          .mode = options.mode,
                                          .lanes = flags.lanes};
  if (flags.tasks_per_worker > 0) gateway.tasks_per_worker = flags.tasks_per_worker;
  compat::tf_data::DispatcherAccess access{.on_failure = options.on_failure};
  if (!options.state_dir.empty()) {
    access.open_journal = std::bind_front(compat::tf_data::OpenGatewayJournal, options.state_dir,
                                          options.credentials.token);
  }
  HR_ASSIGN_OR_RETURN(access.trust, TrustOfFlag(flags.stock.trust));
  HR_ASSIGN_OR_RETURN(access.files, DataRootOfFlag(flags.stock.data_root));
  return compat::tf_data::MakeDispatcherAdapter(gateway, std::move(access));
}

}  // namespace

StatusOr<int> ServeDispatcher(const DispatcherFlags& flags) {
  if (!flags.server.quiet) SetLogLevel(LogLevel::kInfo);
  const Lifetime lifetime(flags.server.exit_with_parent);
  service::DispatcherOptions options{.worker_timeout = flags.worker_timeout,
                                     .job_timeout = flags.job_timeout,
                                     .state_dir = flags.state_dir};
  HR_ASSIGN_OR_RETURN(options.mode, OfFlag("--deployment-mode",
                                           service::ParseDeploymentMode(flags.deployment_mode)));
  Status failure;  // Read once the server's threads have ended.
  options.on_failure = [&](const Status& status) {
    failure = status;
    Lifetime::End();
  };
  HR_ASSIGN_OR_RETURN(options.listen, AddressOfFlag("--listen", flags.server.listen));
  HR_ASSIGN_OR_RETURN(options.credentials, TakeCredentials(flags.server));
  HR_ASSIGN_OR_RETURN(const auto gateway, MakeGateway(flags, options));
  options.adapter = gateway.get();
  AdminServer admin_server("dispatcher", flags.server);
  options.admin = admin_server.Acceptor();
  HR_ASSIGN_OR_RETURN(const auto server, service::StartDispatcher(options));
  Log(LogLevel::kInfo,
      absl::StrCat("deployment mode ", service::NameOf(options.mode), "; ",
                   flags.state_dir.empty() ? "no journal" : "journal in ", flags.state_dir));
  const auto describe = std::bind_front(&service::Server::Describe, server.get());
  const Status served =
      admin_server.Serve(server->address(), options.credentials, lifetime, describe, [&] {
        if (!admin_server.is_finished()) return;
        server->ShutDownPool();
        WaitAtMost(kPoolShutdownTime, Lifetime::IsUrgent);
      });
  server->Stop();
  HR_RETURN_IF_ERROR(served);
  HR_RETURN_IF_ERROR(failure);
  return 0;
}

}  // namespace headrace::cli
