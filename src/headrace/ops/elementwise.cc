#include "headrace/ops/elementwise.h"

#include <algorithm>

#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

constexpr int64_t kBlockItems = 256;

bool CanHold(const Tensor& tensor, DType dtype, const Shape& shape) {
  return tensor.dtype() == dtype && tensor.shape() == shape && IsUnshared(tensor);
}

// Whether `small` repeats whole along `large`, as a mean for each channel does along an image.
bool IsPattern(const Tensor& small, const Tensor& large) {
  const Shape& shape = small.shape();
  const int64_t period = Count(small);
  if (period < 2 || period > kBlockItems / 4 || Count(large) < kBlockItems) return false;
  const auto* first = std::ranges::find_if(shape, [](int64_t size) { return size != 1; });
  return shape.end() - first <= std::ssize(large.shape()) &&
         std::equal(first, shape.end(), large.shape().end() - (shape.end() - first));
}

// Lays the pattern out in a block, since a call of `loop` for each pixel would be slow.
void RunPattern(Loop loop, const Tensor& x, const Tensor& y, const Tensor& z) {
  const bool is_x_small = Count(x) < Count(y);
  const Tensor& small = is_x_small ? x : y;
  const int64_t copies = kBlockItems / 4 / Count(small) * 4;  // Whole vectors.
  alignas(Buffer::kAlignment) char block[kBlockItems * sizeof(double)];
  for (int64_t i = 0; i < copies; ++i) {
    CopyBytes(small.data().view(), block + i * small.data().size());
  }
  const int64_t step = copies * Count(small);
  const int64_t count = Count(z);
  const size_t in_size = ItemSize(x.dtype());
  const size_t out_size = ItemSize(z.dtype());
  for (int64_t done = 0; done < count; done += step) {
    const char* large = Items<char>(is_x_small ? y : x) + done * in_size;
    loop(is_x_small ? block : large, is_x_small ? large : block, Items<char>(z) + done * out_size,
         std::min(step, count - done));
  }
}

void RunBroadcast(Loop loop, const Tensor& x, const Tensor& y, const Tensor& z) {
  const size_t in_size = ItemSize(x.dtype());
  const size_t out_size = ItemSize(z.dtype());
  const Strides x_strides = BroadcastStrides(x.shape(), z.shape().size());
  const Strides y_strides = BroadcastStrides(y.shape(), z.shape().size());
  ForEachRun(z.shape(), {&x_strides, &y_strides}, [&](const StridedRun& run) {
    const char* from[] = {Items<char>(x) + run.start[0] * in_size,
                          Items<char>(y) + run.start[1] * in_size};
    char* to = Items<char>(z) + run.first * out_size;
    if (run.step[0] == run.step[1]) return loop(from[0], from[1], to, run.count);
    // One operand stays put. Repeating it in a block spares each function two more loops per type.
    alignas(Buffer::kAlignment) char block[kBlockItems * sizeof(double)];
    const size_t fixed = run.step[0] == 0 ? 0 : 1;
    Repeat(from[fixed], in_size, std::min(kBlockItems, run.count), block);
    from[fixed] = block;
    for (int64_t done = 0; done < run.count; done += kBlockItems) {
      if (done > 0) from[1 - fixed] += kBlockItems * in_size;
      loop(from[0], from[1], to + done * out_size, std::min(kBlockItems, run.count - done));
    }
  });
}

Kernel KernelOf(Setup& setup, const Loops& loops, Kernel run) {
  Kernel kernel = OnTensors(std::move(run));
  if (loops.boolean) return kernel;
  return Widening(setup, loops.int32 ? Domain::kNumbers : Domain::kReals, std::move(kernel));
}

}  // namespace

StatusOr<Loop> Loops::For(DType dtype) const {
  if (dtype == DType::kFloat32 && float32) return float32;
  if (dtype == DType::kFloat64 && float64) return float64;
  if (dtype == DType::kInt32 && int32) return int32;
  if (dtype == DType::kInt64 && int64) return int64;
  if (dtype == DType::kBool && boolean) return boolean;
  return Unsupported(dtype);
}

StatusOr<Tensor> Map(const Device& device, const Loops& loops, Tensor x) {
  HR_ASSIGN_OR_RETURN(const Loop loop, loops.For(x.dtype()));
  const DType dtype = loops.gives_bool ? DType::kBool : x.dtype();
  const char* from = Items<char>(x);
  StatusOr<Tensor> z = CanHold(x, dtype, x.shape()) ? StatusOr<Tensor>(std::move(x))
                                                    : NewTensor(device, dtype, x.shape());
  if (z.ok()) loop(from, nullptr, Items<char>(*z), Count(*z));
  return z;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a copy marks what the caller still needs.
StatusOr<Tensor> Combine(const Device& device, const Loops& loops, Tensor x, Tensor y) {
  HR_ASSIGN_OR_RETURN(const Loop loop, loops.For(x.dtype()));
  if (x.dtype() != y.dtype()) {
    return InvalidArgument("types differ, ", x.Describe(), " and ", y.Describe());
  }
  HR_ASSIGN_OR_RETURN(Shape shape, Broadcast(x.shape(), y.shape()));
  const DType dtype = loops.gives_bool ? DType::kBool : x.dtype();
  StatusOr<Tensor> z = CanHold(x, dtype, shape)   ? x
                       : CanHold(y, dtype, shape) ? y
                                                  : NewTensor(device, dtype, std::move(shape));
  if (!z.ok()) return z;
  if (x.shape() == y.shape()) {
    loop(Items<char>(x), Items<char>(y), Items<char>(*z), Count(x));
  } else if (IsPattern(x, y) || IsPattern(y, x)) {
    RunPattern(loop, x, y, *z);
  } else {
    RunBroadcast(loop, x, y, *z);
  }
  return z;
}

Status CombineInputs(Call& call, const Loops& loops) {
  return SetOutput(call, 0, Combine(call.device, loops, Take(call, 0), Take(call, 1)));
}

Kernel UnaryKernel(Setup& setup, const Loops& loops) {
  return KernelOf(setup, loops, [&loops](Call& call) {
    return SetOutput(call, 0, Map(call.device, loops, Take(call, 0)));
  });
}

Kernel BinaryKernel(Setup& setup, const Loops& loops, bool broadcasts) {
  return KernelOf(setup, loops, [&loops, broadcasts](Call& call) {
    if (!broadcasts) HR_RETURN_IF_ERROR(CheckSameShape(call.in(0).shape(), call.in(1).shape()));
    return CombineInputs(call, loops);
  });
}

}  // namespace headrace::ops
