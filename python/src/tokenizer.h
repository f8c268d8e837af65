#pragma once

#include "headrace/pipeline/host.h"
#include "interop.h"

namespace headrace::python {

// Loads the tokenizer of a tokenize stage. Needs the GIL; the result takes it for itself.
std::shared_ptr<const Tokenizer> MakeTokenizer(nb::handle stage);

}  // namespace headrace::python
