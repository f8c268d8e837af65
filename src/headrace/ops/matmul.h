#pragma once

#include "headrace/ops/kernel.h"

namespace headrace::ops {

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
