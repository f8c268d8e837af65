// The processes that run users' Python: how they are started, and what they run.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "headrace/service/worker/fork_server.h"
#include "headrace/service/worker/job_process.h"
#include "python_host.h"

namespace headrace::python {

void BindProcesses(nb::module_& module) {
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
}

}  // namespace headrace::python
