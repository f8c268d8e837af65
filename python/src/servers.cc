// Servers: running them and their jobs' processes, and calling them with credentials.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "blocking.h"
#include "headrace/cli/command.h"
#include "headrace/compat/tf_data/gateway/publish.h"
#include "headrace/rpc/credentials.h"
#include "headrace/rpc/tls.h"
#include "headrace/service/worker/fork_server.h"
#include "headrace/service/worker/job_process.h"
#include "headrace/status/admin.h"
#include "headrace/status/report.h"
#include "job.h"
#include "python_host.h"

namespace headrace::python {
namespace {

int RunCommand(const std::vector<nb::bytes>& arguments, const std::vector<nb::bytes>& self,
               const std::vector<nb::bytes>& fork_server, const std::vector<nb::bytes>& variables) {
  const cli::Runtime runtime{Raw(self), {Raw(fork_server), Raw(variables)}};
  const std::vector<std::string> native_arguments = Raw(arguments);
  return WithoutGil([&] { return cli::RunCommand(native_arguments, runtime); });
}

std::string StatusJson(const std::string& address, const rpc::Credentials& credentials,
                       double seconds) {
  const Locator server = Unwrap(Locator::Parse(address));
  return status::ToJson(*Block(seconds, PlainException, [&](const Wait& wait) {
    return status::Ask(server, credentials, wait);
  }));
}

}  // namespace

void BindServers(nb::module_& module) {
  module.def("run_command", &RunCommand);
  module.def("status_json", &StatusJson);

  nb::class_<rpc::Credentials>(module, "Credentials")
      .def(nb::init<std::string>())
      .def_static(
          "load",
          [](const nb::bytes& token_file) { return Unwrap(rpc::LoadCredentials(Raw(token_file))); })
      .def_prop_ro("token", [](const rpc::Credentials& self) { return self.token.text(); })
      .def_prop_ro("can_serve", [](const rpc::Credentials& self) {
        return !self.tls || self.tls->CheckCanServe().ok();
      });

  using Texts = std::vector<nb::bytes>;
  nb::class_<service::ForkServer>(module, "ForkServer")
      .def("__init__",
           [](service::ForkServer* self, const Texts& arguments, const Texts& environment) {
             new (self) service::ForkServer({Raw(arguments), Raw(environment)});
           })
      .def("__init__", [](service::ForkServer* self,
                          int socket) { new (self) service::ForkServer(FileDescriptor(socket)); })
      .def("close", &service::ForkServer::Close);
  nb::class_<service::Launcher>(module, "Launcher")
      .def("__init__", [](service::Launcher* self) { new (self) service::Launcher(nullptr); })
      .def("use", &service::Launcher::Use);
  module.def("serve_job", [](int socket, nb::object load) {
    static PythonHost* host = nullptr;  // It must outlive the call.
    host = new PythonHost(std::move(load));
    Check(WithoutGil([&] { return service::ServeJob(FileDescriptor(socket), *host); }));
  });
  module.def("refuse_peers", [](const std::string& reason) {
    WithoutGil([&] { service::RefusePeersOfJob(reason); });
  });

  module.def(
      "publish", [](const Job& job, const std::string& service, const rpc::Credentials& credentials,
                    const std::string& name, const nb::bytes& element_spec, double seconds) {
        const Locator dispatcher = Unwrap(Locator::Parse(service));
        const std::string spec(View(element_spec));
        Block(seconds, PlainException, [&](const Wait& wait) {
          return compat::tf_data::Publish(dispatcher, credentials, name, job.spec, spec, wait);
        }).IgnoreError();
      });
}

}  // namespace headrace::python
