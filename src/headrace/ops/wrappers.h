// What most kernels need done before and after they run.
#pragma once

#include "headrace/ops/kernel.h"

namespace headrace::ops {

// Unimplemented for an object. The shape must pass CheckShape.
Status CheckTensor(const Value& value);
// CheckTensor, which also replaces a tensor that is not aligned with a copy.
Status PrepareTensor(const Device& device, Value& value);

// Prepares the inputs from `first` on as tensors: a signature's T may also stand for an object.
Kernel OnTensors(Kernel kernel, size_t first = 0);

// OnTensors for a kernel that moves items without looking at them. A tensor of strings reaches it
// as a tensor of their addresses, so it needs no code for strings.
Kernel Moving(Kernel kernel);

// A tensor of uint64 that points into `strings`, which must outlive it.
StatusOr<Tensor> Addresses(const Device& device, const Tensor& strings);
// The reverse. Zero stands for an empty string.
StatusOr<Tensor> StringsAt(const Device& device, const Tensor& addresses);

// A kernel whose only output is always `value`.
Kernel Returning(Value value);

// Factories for kernels that have no attrs.
template <Status (*kRun)(Call&)>
Kernel Plain(Setup& /*setup*/) {
  return OnTensors(kRun);
}

template <Status (*kRun)(Call&)>
Kernel Mover(Setup& /*setup*/) {
  return Moving(kRun);
}

// This one's kernel may be given objects.
template <Status (*kRun)(Call&)>
Kernel Unchecked(Setup& /*setup*/) {
  return kRun;
}

// Kernels have loops for the four wide types: float32, float64, int32 and int64. Inputs of a
// narrower type are converted to one of those, and the results are converted back.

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
