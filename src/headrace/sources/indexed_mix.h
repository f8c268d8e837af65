// A mix whose inputs are all indexed. See pipeline/mix_order.h.
#pragma once

#include "headrace/pipeline/registry.h"

namespace headrace {

// For a setup that has a `mix_order`.
Source BuildIndexedMix(SourceSetup& setup);

}  // namespace headrace
