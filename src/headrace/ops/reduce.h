#pragma once

#include "headrace/ops/kernel.h"

namespace headrace::ops {

// Sums over the axes where `kept`, which is otherwise the tensor's shape, has 1.
StatusOr<Tensor> SumTo(const Device& device, const Tensor& tensor, const Shape& kept);

}  // namespace headrace::ops
