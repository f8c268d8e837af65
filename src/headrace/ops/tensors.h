// How kernels make their results and read their arguments.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "headrace/ops/kernel.h"

namespace headrace::ops {

// The product of the sizes on the axes [from, to). The shape must have passed CheckShape.
int64_t Count(const Shape& shape, size_t from = 0, size_t to = SIZE_MAX);
inline int64_t Count(const Tensor& tensor) { return Count(tensor.shape()); }
// The sizes on the axes [from, to).
Shape Part(const Shape& shape, size_t from, size_t to = SIZE_MAX);
Shape Joined(Shape first, const Shape& second);

// Refuses too many axes, a negative size, and a product of the nonzero sizes over 2^56. So no
// product of any of its sizes overflows, in items or in bytes.
Status CheckShape(const Shape& shape);
Status CheckSameShape(const Shape& first, const Shape& second);
// They may differ on `axis`, which the first has.
Status CheckSameBeside(size_t axis, const Shape& first, const Shape& second);
Status CheckRank(const Tensor& tensor, size_t rank, const char* name);
Status Unsupported(Type type);
inline Status Unsupported(DType dtype) { return Unsupported(TypeOf(dtype)); }
// Turns a DataError into the InvalidArgument that TensorFlow's users expect of a damaged input.
Status AsBadArgument(const Status& status);

// Whether the device allows a tensor of that many bytes. The type and shape are for the error.
Status CheckBytes(const Device& device, DType dtype, const Shape& shape, size_t bytes);

// Every result comes from one of these, which hold it to the device's limit.
// Uninitialised, and not for strings.
StatusOr<Tensor> NewTensor(const Device& device, DType dtype, Shape shape);
StatusOr<Tensor> Zeros(const Device& device, DType dtype, Shape shape);
// `text_bytes` is the length of all the strings together.
StatusOr<Tensor> NewStrings(const Device& device, Shape shape, size_t text_bytes,
                            absl::FunctionRef<std::string(int64_t)> string_at);
StatusOr<Tensor> StringsOf(const Device& device, Shape shape,
                           std::span<const std::string_view> strings);
// Sets an output to a NewTensor, and gives its memory.
StatusOr<char*> NewOutput(Call& call, size_t index, DType dtype, Shape shape);
Status SetOutput(Call& call, size_t index, StatusOr<Tensor> result);
// `type` must be int32 or int64, and hold the values.
Status SetInts(Call& call, size_t index, Type type, Shape shape, std::span<const int64_t> values);
Status SetBool(Call& call, bool value);

// The same memory in another shape of as many items. Not for strings.
Tensor Reshaped(const Tensor& tensor, Shape shape);
// Whether its memory may be written, because nobody else can see it.
bool IsUnshared(const Tensor& tensor);
// Whether its items lie where their type needs them to. Those in a message may not.
bool IsAligned(const Tensor& tensor);
// For numbers.
StatusOr<Tensor> CopyOf(const Device& device, const Tensor& tensor);
// Converts among bools, integers and reals. An integer that does not fit wraps around. A real that
// does not fit an integer type becomes the nearest that does, and NaN becomes zero.
StatusOr<Tensor> Convert(const Device& device, const Tensor& tensor, DType dtype);
bool IsReal(DType dtype);
// Moves an input out, so that its memory may be reused.
Tensor Take(Call& call, size_t index);

// The tensor must be aligned, unless T is char.
template <typename T>
T* Items(const Tensor& tensor) {
  return reinterpret_cast<T*>(tensor.data().data());
}

// A view of a tensor of int32 or int64, which must outlive it and need not be aligned. `name` is
// for errors.
class Ints {
 public:
  static StatusOr<Ints> Of(const Tensor& tensor, const char* name);
  // Each must be in [0, limit).
  static StatusOr<Ints> Below(const Tensor& tensor, int64_t limit, const char* name);

  int64_t size() const { return size_; }
  int64_t operator[](int64_t index) const {
    return is_wide_ ? At<int64_t>(index) : At<int32_t>(index);
  }

 private:
  template <typename T>
  T At(int64_t index) const {
    T item;
    std::memcpy(&item, bytes_ + index * sizeof(T), sizeof(T));
    return item;
  }

  const char* bytes_ = nullptr;
  bool is_wide_ = false;
  int64_t size_ = 0;
};

// From a tensor of one item.
StatusOr<int64_t> OneInt(const Tensor& tensor, const char* name);
// The tensor is of strings, and must outlive the result.
StatusOr<std::string_view> OneString(const Tensor& tensor, const char* name);
// From a scalar, or a vector of at most kRankMax items.
StatusOr<Shape> FewInts(const Tensor& tensor, const char* name);
// FewInts that pass CheckShape.
StatusOr<Shape> ShapeIn(const Tensor& tensor, const char* name);
// A negative axis counts from the end.
StatusOr<size_t> Axis(int64_t axis, size_t rank);
StatusOr<size_t> AxisIn(const Tensor& tensor, size_t rank);
// FewInts that are axes, in the order given and counted from the start. None may come twice.
StatusOr<Shape> AxesIn(const Tensor& tensor, size_t rank);

// These return body(T()) for the C++ type of `dtype`, or Unimplemented.
template <typename Body>
Status ForReal(DType dtype, const Body& body) {
  if (dtype == DType::kFloat32) return body(float{});
  if (dtype == DType::kFloat64) return body(double{});
  return Unsupported(dtype);
}

template <typename Body>
Status ForNumber(DType dtype, const Body& body) {
  if (dtype == DType::kInt32) return body(int32_t{});
  if (dtype == DType::kInt64) return body(int64_t{});
  return ForReal(dtype, body);
}

// Calls body(begin, end) for pieces of [0, count), on several threads if that leaves each at least
// `piece_min`.
Status ParallelRanges(const Device& device, int64_t count, int64_t piece_min,
                      absl::FunctionRef<void(int64_t, int64_t)> body);

}  // namespace headrace::ops
