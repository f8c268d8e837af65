#pragma once

#include "headrace/ops/kernel.h"

namespace headrace::ops {

// Converts among bools, integers and reals. An integer that does not fit wraps around. A real that
// does not fit an integer type becomes the nearest that does, and NaN becomes zero.
StatusOr<Tensor> Convert(const Device& device, const Tensor& tensor, DType dtype);

bool IsReal(DType dtype);

}  // namespace headrace::ops
