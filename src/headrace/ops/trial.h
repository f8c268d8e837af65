#pragma once

#include <string>

#include "headrace/ops/op.h"

namespace headrace::ops {

// Makes a node's kernel for no device, and drops it, to learn what it says of the attrs. The op
// must have a kernel.
Status TryKernel(const Op& op, const std::string& node_name, AttrReader attrs);

}  // namespace headrace::ops
