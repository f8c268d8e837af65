// Kernels have loops for the four wide types: float32, float64, int32 and int64. Inputs of a
// narrower type are converted to one of those, and the results are converted back.
#pragma once

#include "headrace/ops/kernel.h"

namespace headrace::ops {

// The type in which one is computed: int32 for narrower integers, int64 for uint32, and float32 for
// narrower reals. Any other stays as it is.
DType WideOf(DType dtype);

// The wide types that a kernel is written for.
enum class Domain { kNumbers, kReals };

// Refuses a node whose T has no wide type in the domain.
void RequireDomain(Setup& setup, Domain domain);

// For a kernel that has no use for a wide type: refuses all but float32, float64, int32 and int64.
void RequireWide(Setup& setup, const char* attr);

// RequireDomain. If T is narrow, the kernel is given inputs of that type in the wide one, and its
// outputs of the wide type are converted back.
Kernel Widening(Setup& setup, Domain domain, Kernel kernel);

template <Kernel (*kMake)(Setup&), Domain kDomain = Domain::kNumbers>
Kernel Widened(Setup& setup) {
  return Widening(setup, kDomain, kMake(setup));
}

}  // namespace headrace::ops
