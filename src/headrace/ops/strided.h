// Walks over tensors that are broadcast, sliced or transposed.
#pragma once

#include <array>
#include <initializer_list>

#include "absl/functional/function_ref.h"
#include "headrace/ops/kernel.h"

namespace headrace::ops {

// For each axis, the distance in items between one index and the next.
using Strides = Shape;

Strides DenseStrides(const Shape& shape);

// The shape of an op on both, by NumPy's rule.
StatusOr<Shape> Broadcast(const Shape& first, const Shape& second);
// The strides that broadcast a tensor of `shape` to `rank` axes: zero on each axis that repeats.
Strides BroadcastStrides(const Shape& shape, size_t rank);
// `shape` must be a broadcast of the tensor's. Not for strings.
StatusOr<Tensor> Expand(const Device& device, const Tensor& tensor, const Shape& shape);

// Consecutive items of the result, which are evenly spaced in each operand.
struct StridedRun {
  int64_t first = 0;  // In row-major order.
  int64_t count = 1;
  std::array<int64_t, 3> start{};  // By operand.
  std::array<int64_t, 3> step{};
};

// Covers `shape` in row-major order, in runs that are as long as the operands allow.
void ForEachRun(const Shape& shape, std::initializer_list<const Strides*> operands,
                absl::FunctionRef<void(const StridedRun&)> body);

// Visits each item of `shape`, which is the broadcast of `first` and `second`, until one fails. The
// body gets the item's index in all three. It is for work that costs more than a call.
Status ForEachBroadcast(
    const Shape& shape, const Shape& first, const Shape& second,
    absl::FunctionRef<Status(int64_t index, int64_t in_first, int64_t in_second)> body);

void CopyStrided(const Shape& shape, size_t item_size, const char* from,
                 const Strides& from_strides, char* to, const Strides& to_strides);

// A part of a dense tensor.
struct Window {
  // The box with this corner and these sizes, in a tensor of the shape `whole`.
  static Window Box(const Shape& whole, const Shape& corner, Shape sizes);

  // `part` and the result have the items of `sizes`, in any shape.
  StatusOr<Tensor> Read(const Device& device, const Tensor& whole, Shape shape) const;
  void Write(const Tensor& part, const Tensor& whole) const;

  Shape sizes;
  Strides strides;
  int64_t offset = 0;
};

// Sets `count` items to the one at `item`.
void Repeat(const char* item, size_t item_size, int64_t count, char* to);

// Calls body(T()) with a type T of `item_size` bytes.
template <typename Body>
void ForItemSize(size_t item_size, const Body& body) {
  if (item_size == 1) return body(uint8_t{});
  if (item_size == 2) return body(uint16_t{});
  if (item_size == 4) return body(uint32_t{});
  if (item_size == 8) return body(uint64_t{});
  body(std::array<uint64_t, 2>{});
}

}  // namespace headrace::ops
