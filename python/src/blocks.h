#pragma once

#include "headrace/pipeline/host.h"
#include "interop.h"

namespace headrace::python {

// Calls a headrace._storage.BlockReader. Needs the GIL; the result takes it for itself.
std::shared_ptr<const BlockReader> MakeBlockReader(nb::handle reader, nb::handle codec);

}  // namespace headrace::python
