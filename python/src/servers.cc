// Running servers, and asking one how it is doing.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "blocking.h"
#include "headrace/cli/command.h"
#include "headrace/status/admin.h"
#include "headrace/status/report.h"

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
}

}  // namespace headrace::python
