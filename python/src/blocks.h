#pragma once

#include "headrace/pipeline/host.h"
#include "interop.h"

namespace headrace::python {

// Null unless the stage's function is a headrace._storage.BlockReader. Needs the GIL; the result
// takes it for itself.
std::shared_ptr<const BlockReader> MakeBlockReader(nb::handle stage);

}  // namespace headrace::python
