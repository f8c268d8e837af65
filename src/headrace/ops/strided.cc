#include "headrace/ops/strided.h"

#include <cstring>

#include "headrace/ops/tensors.h"

namespace headrace::ops {
namespace {

struct Level {
  int64_t size;
  std::array<int64_t, 3> step;
  int64_t index;
};

// Tile has two axes for each of its input's.
using Levels = std::array<Level, 2 * kRankMax>;

// Fills `levels` from the innermost axis out, joining those that continue each other.
size_t JoinAxes(const Shape& shape, std::initializer_list<const Strides*> operands,
                Levels& levels) {
  size_t depth = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    Level level{.size = shape[axis]};
    bool continues = depth > 0;
    for (size_t i = 0; i < operands.size(); ++i) {
      level.step[i] = (*operands.begin()[i])[axis];
      continues = continues && level.step[i] == levels[depth - 1].step[i] * levels[depth - 1].size;
    }
    if (continues) {
      levels[depth - 1].size *= level.size;
    } else {
      levels[depth++] = level;
    }
  }
  if (depth == 0) levels[depth++] = {.size = 1, .step = {1, 1, 1}};
  return depth;
}

// CopyStrided for a last axis that is dense and has kPixelBytes. A run for each pixel of a
// mirrored image would be slow.
template <int64_t kPixelBytes>
void CopyPixels(const Shape& shape, int64_t item_size, const char* from,
                const Strides& from_strides, char* to, const Strides& to_strides) {
  const Shape pixels = Part(shape, 0, shape.size() - 1);
  ForEachRun(pixels, {&from_strides, &to_strides}, [&](const StridedRun& run) {
    const char* source = from + run.start[0] * item_size;
    char* target = to + run.start[1] * item_size;
    const int64_t source_step = run.step[0] * item_size;
    const int64_t target_step = run.step[1] * item_size;
    const int64_t count = run.count;
    if (source_step == kPixelBytes && target_step == kPixelBytes) {
      return CopyBytes({source, static_cast<size_t>(count * kPixelBytes)}, target);
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(target + i * target_step, source + i * source_step, kPixelBytes);
    }
  });
}

}  // namespace

Strides DenseStrides(const Shape& shape) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return strides;
}

StatusOr<Shape> Broadcast(const Shape& first, const Shape& second) {
  const bool is_first_longer = first.size() >= second.size();
  Shape shape = is_first_longer ? first : second;
  const Shape& other = is_first_longer ? second : first;
  int64_t* size = shape.end() - other.size();
  for (const int64_t other_size : other) {
    if (*size == 1) *size = other_size;
    if (*size++ != other_size && other_size != 1) {
      return InvalidArgument("incompatible shapes, ", ShapeText(first), " and ", ShapeText(second));
    }
  }
  return shape;
}

Strides BroadcastStrides(const Shape& shape, size_t rank) {
  Strides strides(rank, 0);
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] != 1) strides[rank - shape.size() + axis] = stride;
  }
  return strides;
}

StatusOr<Tensor> Expand(const Device& device, const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() == shape) return tensor;
  return Window{shape, BroadcastStrides(tensor.shape(), shape.size())}.Read(device, tensor, shape);
}

void ForEachRun(const Shape& shape, std::initializer_list<const Strides*> operands,
                absl::FunctionRef<void(const StridedRun&)> body) {
  const int64_t count = Count(shape);
  if (count == 0) return;
  Levels levels;
  const size_t depth = JoinAxes(shape, operands, levels);
  StridedRun run{.count = levels[0].size, .step = levels[0].step};
  for (; run.first < count; run.first += run.count) {
    body(run);
    for (size_t outer = 1; outer < depth; ++outer) {
      Level& level = levels[outer];
      const bool is_done = ++level.index == level.size;
      const int64_t steps = is_done ? 1 - level.size : 1;
      for (size_t i = 0; i < 3; ++i) run.start[i] += steps * level.step[i];
      if (!is_done) break;
      level.index = 0;
    }
  }
}

Status ForEachBroadcast(const Shape& shape, const Shape& first, const Shape& second,
                        absl::FunctionRef<Status(int64_t, int64_t, int64_t)> body) {
  const Strides strides[] = {BroadcastStrides(first, shape.size()),
                             BroadcastStrides(second, shape.size())};
  Status status;
  ForEachRun(shape, {&strides[0], &strides[1]}, [&](const StridedRun& at) {
    for (int64_t i = 0; i < at.count && status.ok(); ++i) {
      status = body(at.first + i, at.start[0] + i * at.step[0], at.start[1] + i * at.step[1]);
    }
  });
  return status;
}

void Repeat(const char* item, size_t item_size, int64_t count, char* to) {
  ForItemSize(item_size, [&]<typename T>(T value) {
    std::memcpy(&value, item, sizeof(T));
    T* items = reinterpret_cast<T*>(to);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) items[i] = value;
  });
}

void CopyStrided(const Shape& shape, size_t item_size, const char* from,
                 const Strides& from_strides, char* to, const Strides& to_strides) {
  if (shape.size() > 1 && shape.back() == 3 && from_strides.back() == 1 && to_strides.back() == 1) {
    if (item_size == 1) return CopyPixels<3>(shape, 1, from, from_strides, to, to_strides);
    if (item_size == 4) return CopyPixels<12>(shape, 4, from, from_strides, to, to_strides);
  }
  ForEachRun(shape, {&from_strides, &to_strides}, [&](const StridedRun& run) {
    const auto bytes = static_cast<int64_t>(item_size);
    const char* source = from + run.start[0] * bytes;
    char* target = to + run.start[1] * bytes;
    const int64_t source_step = run.step[0] * bytes;
    const int64_t target_step = run.step[1] * bytes;
    const int64_t count = run.count;
    if (target_step == bytes && source_step == 0) return Repeat(source, item_size, count, target);
    if (target_step == bytes && source_step == bytes) {
      return CopyBytes({source, count * item_size}, target);
    }
    ForItemSize(item_size, [=]<typename T>(T) {
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(target + i * target_step, source + i * source_step, sizeof(T));
      }
    });
  });
}

Window Window::Box(const Shape& whole, const Shape& corner, Shape sizes) {
  Window window{std::move(sizes), DenseStrides(whole)};
  for (size_t axis = 0; axis < corner.size(); ++axis) {
    window.offset += corner[axis] * window.strides[axis];
  }
  return window;
}

StatusOr<Tensor> Window::Read(const Device& device, const Tensor& whole, Shape shape) const {
  HR_RETURN_IF_ERROR(CheckShape(shape));
  const Strides dense = DenseStrides(sizes);
  bool is_all = offset == 0 && Count(shape) == Count(whole);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    is_all = is_all && (sizes[axis] == 1 || strides[axis] == dense[axis]);
  }
  if (is_all) return Reshaped(whole, std::move(shape));
  StatusOr<Tensor> part = NewTensor(device, whole.dtype(), std::move(shape));
  if (part.ok() && Count(*part) > 0) {
    const size_t item_size = ItemSize(whole.dtype());
    CopyStrided(sizes, item_size, Items<char>(whole) + offset * item_size, strides,
                Items<char>(*part), dense);
  }
  return part;
}

void Window::Write(const Tensor& part, const Tensor& whole) const {
  if (Count(part) == 0) return;
  const size_t item_size = ItemSize(whole.dtype());
  CopyStrided(sizes, item_size, Items<char>(part), DenseStrides(sizes),
              Items<char>(whole) + offset * item_size, strides);
}

}  // namespace headrace::ops
