// Names a sound or video file in an error, where the sample's origin names only its container.
#pragma once

#include "headrace/pipeline/registry.h"

namespace headrace {

// `status` after the path that `value` is or has in its "path", or else after the key of a
// WebDataset's `sample`. Unchanged if there is neither.
Status WithFileName(const Status& status, const Element& value, const Element& sample);

}  // namespace headrace
