#include "headrace/cli/graph_server.h"

#include "headrace/base/log.h"
#include "headrace/cli/front.h"
#include "headrace/cli/membership.h"
#include "headrace/cli/token_handover.h"
#include "headrace/ops/op.h"
#include "headrace/session/server.h"

namespace headrace::cli {
namespace {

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
  Front front("server", flags.server);
  session::Server::Access access{.admin = front.AdminAcceptor()};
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
  std::optional<Membership> membership;
  if (coordinator) membership.emplace(*server, options.task, *std::move(coordinator));
  const auto describe = [&](v1::ServerStatus& status) {
    status.mutable_graphs()->set_device(server->device());
  };
  HR_RETURN_IF_ERROR(front.Serve(server->address(), access.credentials, lifetime, describe));
  if (membership) HR_RETURN_IF_ERROR(WithContext(membership->Leave(), "--coordinator"));
  return 0;
}

}  // namespace headrace::cli
