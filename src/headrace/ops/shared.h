// Computations that several families of ops need. indexing.cc, reduce.cc and matmul.cc define them.
#pragma once

#include "headrace/ops/kernel.h"

namespace headrace::ops {

// Picks `indices` on `axis`. The first `batch_axes` of both tensors go together.
StatusOr<Tensor> Gather(const Device& device, const Tensor& params, const Tensor& indices,
                        int64_t axis, int64_t batch_axes);

// Sums over the axes where `kept`, which is otherwise the tensor's shape, has 1.
StatusOr<Tensor> SumTo(const Device& device, const Tensor& tensor, const Shape& kept);

struct Transposes {
  // From the attrs of MatMul.
  static Transposes Of(AttrReader& attrs);

  bool a = false;
  bool b = false;
};

// Of two matrices of one type.
StatusOr<Tensor> MatMul(const Device& device, const Tensor& a, const Tensor& b,
                        Transposes transposes);

}  // namespace headrace::ops
