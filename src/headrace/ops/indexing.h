#pragma once

#include "headrace/ops/kernel.h"

namespace headrace::ops {

// Picks `indices` on `axis`. The first `batch_axes` of both tensors go together.
StatusOr<Tensor> Gather(const Device& device, const Tensor& params, const Tensor& indices,
                        int64_t axis, int64_t batch_axes);

}  // namespace headrace::ops
