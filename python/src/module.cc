// headrace._core. Its types are declared in headrace/_core.pyi.
#include "bindings.h"

namespace headrace::python {

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is nanobind's.
NB_MODULE(_core, module) {
  // A loader that a daemon thread still holds at exit is no leak.
  nb::set_leak_warnings(false);
  module.attr("version") = HEADRACE_VERSION;
  BindAgent(module);
  BindBlocks(module);
  BindCluster(module);
  BindFiles(module);
  BindGraph(module);
  BindInspect(module);
  BindJob(module);
  BindInputStats(module);
  BindRegistry(module);
  BindIndexedOutputs(module);
  BindReader(module);
  BindServers(module);
  BindSession(module);
}

}  // namespace headrace::python
