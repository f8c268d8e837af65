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

}  // namespace headrace::ops
