// Changes the type of an array's numbers, and never their values.
#pragma once

#include "headrace/tensor/tensor.h"

namespace headrace {

// True of bool, the integers, float32 and float64.
bool CanCast(DType dtype);

// `array` itself if it has that type. Otherwise a DataError with the first number that `dtype`
// cannot hold, or if either type cannot be cast. Only float64 to float32 may round.
StatusOr<Tensor> Cast(const Tensor& array, DType dtype, Allocator& allocator);

}  // namespace headrace
