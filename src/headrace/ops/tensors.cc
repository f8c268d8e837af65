#include "headrace/ops/tensors.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "headrace/base/thread_pool.h"

namespace headrace::ops {

Status CheckBytes(const Device& device, DType dtype, const Shape& shape, size_t bytes) {
  if (bytes <= device.tensor_bytes_max) return {};
  return Error(StatusCode::kResourceExhausted, "a tensor of ", TypeName(TypeOf(dtype)),
               ShapeText(shape), " would take ", bytes, " bytes, and the limit is ",
               device.tensor_bytes_max);
}

int64_t Count(const Shape& shape, size_t from, size_t to) {
  int64_t count = 1;
  for (size_t axis = from; axis < std::min(to, shape.size()); ++axis) count *= shape[axis];
  return count;
}

Shape Part(const Shape& shape, size_t from, size_t to) {
  return {shape.begin() + from, shape.begin() + std::min(to, shape.size())};
}

Shape Joined(Shape first, const Shape& second) {
  for (const int64_t size : second) first.push_back(size);
  return first;
}

Status CheckShape(const Shape& shape) {
  constexpr int64_t kItemsMax = int64_t{1} << 56;
  if (shape.size() > kRankMax) {
    return InvalidArgument("a tensor may have ", kRankMax, " axes, not ", shape.size());
  }
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) return InvalidArgument("the shape ", ShapeText(shape), " has a negative size");
    if (size > 0 && (__builtin_mul_overflow(count, size, &count) || count > kItemsMax)) {
      return InvalidArgument("the shape ", ShapeText(shape), " is too large");
    }
  }
  return {};
}

Status CheckSameShape(const Shape& first, const Shape& second) {
  if (first == second) return {};
  return InvalidArgument("shapes differ, ", ShapeText(first), " and ", ShapeText(second));
}

Status CheckSameBeside(size_t axis, const Shape& first, const Shape& second) {
  bool is_same = first.size() == second.size();
  for (size_t i = 0; is_same && i < first.size(); ++i) is_same = i == axis || first[i] == second[i];
  if (is_same) return {};
  return InvalidArgument("shapes differ beside the axis ", axis, ", ", ShapeText(first), " and ",
                         ShapeText(second));
}

Status CheckRank(const Tensor& tensor, size_t rank, const char* name) {
  if (tensor.shape().size() == rank) return {};
  return InvalidArgument(name, " must have rank ", rank, ", not the shape ",
                         ShapeText(tensor.shape()));
}

Status Unsupported(Type type) {
  return Error(StatusCode::kUnimplemented, "this op does not support ", TypeName(type));
}

Status AsBadArgument(const Status& status) {
  return status.code() == StatusCode::kDataLoss ? InvalidArgument(status.message()) : status;
}

StatusOr<Tensor> NewTensor(const Device& device, DType dtype, Shape shape) {
  if (IsString(dtype)) return Unsupported(dtype);
  HR_RETURN_IF_ERROR(CheckShape(shape));
  const size_t bytes = Count(shape) * ItemSize(dtype);
  HR_RETURN_IF_ERROR(CheckBytes(device, dtype, shape, bytes));
  HR_ASSIGN_OR_RETURN(Buffer data, device.allocator->Allocate(bytes));
  return Tensor(dtype, std::move(shape), std::move(data));
}

StatusOr<Tensor> Zeros(const Device& device, DType dtype, Shape shape) {
  if (IsString(dtype)) {
    return NewStrings(device, std::move(shape), 0, [](int64_t) { return std::string(); });
  }
  StatusOr<Tensor> result = NewTensor(device, dtype, std::move(shape));
  if (result.ok() && result->data().size() > 0) {
    std::memset(result->data().data(), 0, result->data().size());
  }
  return result;
}

StatusOr<Tensor> NewStrings(const Device& device, Shape shape, size_t text_bytes,
                            absl::FunctionRef<std::string(int64_t)> string_at) {
  HR_RETURN_IF_ERROR(CheckShape(shape));
  const int64_t count = Count(shape);
  HR_RETURN_IF_ERROR(
      CheckBytes(device, DType::kBytes, shape, count * sizeof(std::string) + text_bytes));
  std::vector<std::string> strings(count);
  for (int64_t i = 0; i < count; ++i) strings[i] = string_at(i);
  return Tensor(DType::kBytes, std::move(shape), std::move(strings));
}

StatusOr<Tensor> StringsOf(const Device& device, Shape shape,
                           std::span<const std::string_view> strings) {
  size_t bytes = 0;
  for (const std::string_view text : strings) {
    if (bytes <= device.tensor_bytes_max) bytes += text.size();
  }
  return NewStrings(device, std::move(shape), bytes,
                    [&](int64_t index) { return std::string(strings[index]); });
}

StatusOr<char*> NewOutput(Call& call, size_t index, DType dtype, Shape shape) {
  HR_RETURN_IF_ERROR(SetOutput(call, index, NewTensor(call.device, dtype, std::move(shape))));
  return call.outputs[index].tensor().data().data();
}

Status SetOutput(Call& call, size_t index, StatusOr<Tensor> result) {
  if (!result.ok()) return result.status();
  call.outputs[index] = *std::move(result);
  return {};
}

Status SetInts(Call& call, size_t index, Type type, Shape shape, std::span<const int64_t> values) {
  HR_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(type));
  if (dtype != DType::kInt32 && dtype != DType::kInt64) return Unsupported(dtype);
  HR_ASSIGN_OR_RETURN(char* to, NewOutput(call, index, dtype, std::move(shape)));
  for (size_t i = 0; i < values.size(); ++i) {
    if (dtype == DType::kInt64) {
      reinterpret_cast<int64_t*>(to)[i] = values[i];
    } else if (std::in_range<int32_t>(values[i])) {
      reinterpret_cast<int32_t*>(to)[i] = static_cast<int32_t>(values[i]);
    } else {
      return InvalidArgument(values[i], " does not fit in an int32");
    }
  }
  return {};
}

Status SetBool(Call& call, bool value) {
  HR_ASSIGN_OR_RETURN(char* to, NewOutput(call, 0, DType::kBool, {}));
  *to = value ? 1 : 0;
  return {};
}

Tensor Reshaped(const Tensor& tensor, Shape shape) {
  return {tensor.dtype(), std::move(shape), tensor.data()};
}

bool IsUnshared(const Tensor& tensor) {
  const Buffer& data = tensor.data();
  if (data.frozen() || data.owner().use_count() != 1) return false;
  // Reading the count orders nothing. Changing it puts our writes after the last holder's reads.
  return std::shared_ptr<void>(data.owner()).use_count() == 2;
}

bool IsAligned(const Tensor& tensor) {
  const size_t alignment = std::clamp<size_t>(ItemSize(tensor.dtype()), 1, alignof(uint64_t));
  return (reinterpret_cast<uintptr_t>(tensor.data().data()) & (alignment - 1)) == 0;
}

StatusOr<Tensor> CopyOf(const Device& device, const Tensor& tensor) {
  StatusOr<Tensor> copy = NewTensor(device, tensor.dtype(), tensor.shape());
  if (copy.ok()) CopyBytes(tensor.data().view(), Items<char>(*copy));
  return copy;
}

Tensor Take(Call& call, size_t index) {
  Tensor tensor = call.in(index);
  call.inputs[index] = Value();
  return tensor;
}

StatusOr<Ints> Ints::Of(const Tensor& tensor, const char* name) {
  if (tensor.dtype() != DType::kInt32 && tensor.dtype() != DType::kInt64) {
    return WithContext(Unsupported(tensor.dtype()), name);
  }
  Ints ints;
  ints.bytes_ = Items<char>(tensor);
  ints.is_wide_ = tensor.dtype() == DType::kInt64;
  ints.size_ = Count(tensor);
  return ints;
}

StatusOr<Ints> Ints::Below(const Tensor& tensor, int64_t limit, const char* name) {
  HR_ASSIGN_OR_RETURN(const Ints ints, Of(tensor, name));
  for (int64_t i = 0; i < ints.size(); ++i) {
    if (ints[i] < 0 || ints[i] >= limit) {
      return InvalidArgument(name, "[", i, "] = ", ints[i], " is not in [0, ", limit, ")");
    }
  }
  return ints;
}

StatusOr<int64_t> OneInt(const Tensor& tensor, const char* name) {
  HR_ASSIGN_OR_RETURN(const Ints ints, Ints::Of(tensor, name));
  if (ints.size() == 1) return ints[0];
  return InvalidArgument(name, " must be one number, not of the shape ", ShapeText(tensor.shape()));
}

StatusOr<std::string_view> OneString(const Tensor& tensor, const char* name) {
  if (tensor.strings().size() == 1) return tensor.strings()[0];
  return InvalidArgument(name, " must be one string, not of the shape ", ShapeText(tensor.shape()));
}

StatusOr<Shape> FewInts(const Tensor& tensor, const char* name) {
  HR_ASSIGN_OR_RETURN(const Ints ints, Ints::Of(tensor, name));
  if (tensor.shape().size() > 1 || std::cmp_greater(ints.size(), kRankMax)) {
    return InvalidArgument(name, " must be a vector of at most ", kRankMax,
                           " numbers, not of the shape ", ShapeText(tensor.shape()));
  }
  Shape values(ints.size());
  for (int64_t i = 0; i < ints.size(); ++i) values[i] = ints[i];
  return values;
}

StatusOr<Shape> ShapeIn(const Tensor& tensor, const char* name) {
  StatusOr<Shape> shape = FewInts(tensor, name);
  if (shape.ok()) HR_RETURN_IF_ERROR(CheckShape(*shape));
  return shape;
}

StatusOr<size_t> Axis(int64_t axis, size_t rank) {
  const auto limit = static_cast<int64_t>(rank);
  if (axis >= -limit && axis < limit) return axis < 0 ? axis + limit : axis;
  return InvalidArgument("the axis ", axis, " is not in [", -limit, ", ", limit, ")");
}

StatusOr<size_t> AxisIn(const Tensor& tensor, size_t rank) {
  HR_ASSIGN_OR_RETURN(const int64_t axis, OneInt(tensor, "the axis"));
  return Axis(axis, rank);
}

StatusOr<Shape> AxesIn(const Tensor& tensor, size_t rank) {
  HR_ASSIGN_OR_RETURN(const Shape numbers, FewInts(tensor, "the axes"));
  Shape axes;
  for (const int64_t number : numbers) {
    HR_ASSIGN_OR_RETURN(const int64_t axis, Axis(number, rank));
    if (std::ranges::count(axes, axis) > 0) {
      return InvalidArgument("the axes ", ShapeText(numbers), " name one twice");
    }
    axes.push_back(axis);
  }
  return axes;
}

Status ParallelRanges(const Device& device, int64_t count, int64_t piece_min,
                      absl::FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t pieces =
      std::min<int64_t>(count / piece_min, device.pool ? device.pool->threads() : 1);
  if (pieces <= 1) {
    body(0, count);
    return {};
  }
  // Whole cache lines, so that threads do not write to the same one.
  const int64_t size = (count / pieces + 15) / 16 * 16;
  return device.pool->ParallelFor((count + size - 1) / size, [&](size_t piece) {
    try {
      body(piece * size, std::min<int64_t>(count, (piece + 1) * size));
      return Status();
    } catch (const std::bad_alloc&) {
      return Error(StatusCode::kResourceExhausted, "out of memory");
    }
  });
}

}  // namespace headrace::ops
