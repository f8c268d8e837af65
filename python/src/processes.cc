// The processes that run users' Python: how they are started, and what they run.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "headrace/data/worker/fork_server.h"
#include "headrace/data/worker/job_main.h"
#include "python_host.h"

namespace headrace::python {

void BindProcesses(nb::module_& module) {
  using Texts = std::vector<nb::bytes>;
  nb::class_<data::ForkServer>(module, "ForkServer")
      .def("__init__",
           [](data::ForkServer* self, const Texts& arguments, const Texts& environment) {
             new (self) data::ForkServer({Raw(arguments), Raw(environment)});
           })
      .def("__init__", [](data::ForkServer* self,
                          int socket) { new (self) data::ForkServer(FileDescriptor(socket)); })
      .def("close", &data::ForkServer::Close);
  nb::class_<data::Launcher>(module, "Launcher")
      .def("__init__", [](data::Launcher* self) { new (self) data::Launcher(nullptr); })
      .def("use", &data::Launcher::Use);
  module.def("serve_job", [](int socket, nb::object load) {
    static PythonHost* host = nullptr;  // It must outlive the call.
    host = new PythonHost(std::move(load));
    Check(WithoutGil([&] { return data::ServeJob(FileDescriptor(socket), *host); }));
  });
}

}  // namespace headrace::python
