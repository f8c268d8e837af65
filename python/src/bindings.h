// The parts of headrace._core, each in the file of its name.
#pragma once

#include "interop.h"

namespace headrace::python {

void BindAgent(nb::module_& module);
void BindBlocks(nb::module_& module);
void BindCluster(nb::module_& module);
void BindFiles(nb::module_& module);
void BindGraph(nb::module_& module);
void BindInputStats(nb::module_& module);
void BindInspect(nb::module_& module);
void BindIndexedOutputs(nb::module_& module);
void BindJob(nb::module_& module);
void BindRegistry(nb::module_& module);
void BindReader(nb::module_& module);
void BindServers(nb::module_& module);
void BindSession(nb::module_& module);

}  // namespace headrace::python
