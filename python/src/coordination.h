#pragma once

#include "interop.h"

namespace headrace::python {

// Names, cluster specs and launchers.
void BindCluster(nb::module_& module);
void BindAgent(nb::module_& module);

}  // namespace headrace::python
