// Reductions along axes, running sums, and counts.

#include <algorithm>
#include <cstring>
#include <limits>

#include "headrace/ops/elementwise.h"
#include "headrace/ops/families.h"
#include "headrace/ops/shared.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Joins `count` adjacent items to the one at `total`. It goes by halves, which vectorises, and
// keeps the rounding error of a long sum small.
void FoldItems(Loop loop, size_t item_size, const char* from, int64_t count, char* total) {
  constexpr int64_t kBlockItems = 1024;
  alignas(Buffer::kAlignment) char block[kBlockItems / 2 * sizeof(double)];
  if (count > kBlockItems) {
    const int64_t half = count / 2;
    std::memcpy(block, from, item_size);
    FoldItems(loop, item_size, from + item_size, half - 1, block);
    FoldItems(loop, item_size, from + half * item_size, count - half, block);
    return loop(total, block, total, 1);
  }
  for (; count > 0; count /= 2, from = block) {
    if (count % 2 == 1) loop(total, from + (count - 1) * item_size, total, 1);
    loop(from, from + count / 2 * item_size, block, count / 2);
  }
}

StatusOr<Tensor> Fold(const Device& device, const Loops& loops, double identity,
                      const Tensor& given, const Shape& kept) {
  const DType dtype = WideOf(given.dtype());
  HR_ASSIGN_OR_RETURN(const Loop loop, loops.For(dtype));
  if (kept == given.shape()) return given;
  HR_ASSIGN_OR_RETURN(const Tensor tensor, Convert(device, given, dtype));
  Tensor start(DType::kFloat64, {}, Buffer({}, reinterpret_cast<char*>(&identity), 8));
  HR_ASSIGN_OR_RETURN(start, Convert(device, start, given.dtype()));
  HR_ASSIGN_OR_RETURN(start, Convert(device, start, dtype));
  HR_ASSIGN_OR_RETURN(Tensor result, NewTensor(device, tensor.dtype(), kept));
  const size_t item_size = ItemSize(tensor.dtype());
  Repeat(Items<char>(start), item_size, Count(kept), Items<char>(result));
  const Strides strides = BroadcastStrides(kept, kept.size());
  ForEachRun(tensor.shape(), {&strides}, [&](const StridedRun& run) {
    const char* from = Items<char>(tensor) + run.first * item_size;
    char* to = Items<char>(result) + run.start[0] * item_size;
    if (run.step[0] == 0) return FoldItems(loop, item_size, from, run.count, to);
    loop(to, from, to, run.count);
  });
  return Convert(device, result, given.dtype());
}

using Reducer = StatusOr<Tensor> (*)(const Device&, const Tensor&, const Shape& kept);

template <const Loops& kLoops, const double& kIdentity>
StatusOr<Tensor> FoldWith(const Device& device, const Tensor& tensor, const Shape& kept) {
  return Fold(device, kLoops, kIdentity, tensor, kept);
}

constexpr double kZero = 0;
constexpr double kOne = 1;
constexpr double kLowest = -kInfinity;

StatusOr<Tensor> MeanTo(const Device& device, const Tensor& tensor, const Shape& kept) {
  if (kept == tensor.shape()) return SumTo(device, tensor, kept);  // That is not a new tensor.
  // The sum may not fit the type, though the mean does.
  const DType dtype = IsReal(tensor.dtype()) ? WideOf(tensor.dtype()) : DType::kInt64;
  if (dtype != tensor.dtype()) {
    HR_ASSIGN_OR_RETURN(Tensor wide, Convert(device, tensor, dtype));
    HR_ASSIGN_OR_RETURN(wide, MeanTo(device, wide, kept));
    return Convert(device, wide, tensor.dtype());
  }
  HR_ASSIGN_OR_RETURN(Tensor sums, SumTo(device, tensor, kept));
  const int64_t count = Count(sums);
  HR_RETURN_IF_ERROR(ForNumber(sums.dtype(), [&]<typename T>(T) {
    const auto terms = static_cast<T>(count == 0 ? 0 : Count(tensor) / count);
    if (std::is_integral_v<T> && terms == 0) return Status();
    for (T& sum : std::span(Items<T>(sums), count)) sum /= terms;
    return Status();
  }));
  return sums;
}

template <Reducer kReducer>
Kernel Reduction(Setup& setup) {
  RequireDomain(setup, Domain::kNumbers);
  return OnTensors([keeps_axes = setup.attrs.Bool("keep_dims", false)](Call& call) {
    const Shape& shape = call.in(0).shape();
    HR_ASSIGN_OR_RETURN(const Shape axes, AxesIn(call.in(1), shape.size()));
    Shape kept = shape;
    for (const int64_t axis : axes) kept[axis] = 1;
    HR_ASSIGN_OR_RETURN(const Tensor result, kReducer(call.device, call.in(0), kept));
    Shape rest;
    for (int64_t axis = 0; axis < std::ssize(kept); ++axis) {
      if (keeps_axes || std::ranges::count(axes, axis) == 0) rest.push_back(kept[axis]);
    }
    return SetOutput(call, 0, Reshaped(result, std::move(rest)));
  });
}

// The first of equals wins.
template <bool kWantsLargest>
Kernel ArgExtreme(Setup& setup) {
  if (setup.attrs.TypeAt("T") != Type::kBool) RequireDomain(setup, Domain::kNumbers);
  return OnTensors([type = setup.attrs.TypeAt("output_type", Type::kInt64)](Call& call) {
    const DType dtype = call.in(0).dtype();
    HR_ASSIGN_OR_RETURN(
        const Tensor input,
        Convert(call.device, call.in(0), dtype == DType::kBool ? DType::kInt32 : WideOf(dtype)));
    const Shape& shape = input.shape();
    HR_ASSIGN_OR_RETURN(const size_t axis, AxisIn(call.in(1), shape.size()));
    const int64_t size = shape[axis];
    if (size == 0) return InvalidArgument("the axis ", axis, " of ", ShapeText(shape), " is empty");
    const Shape rest = Joined(Part(shape, 0, axis), Part(shape, axis + 1));
    HR_ASSIGN_OR_RETURN(const Tensor result, NewTensor(call.device, DType::kInt64, rest));
    const std::span found(Items<int64_t>(result), Count(rest));
    const int64_t inner = Count(shape, axis + 1);
    HR_RETURN_IF_ERROR(ForNumber(input.dtype(), [&]<typename T>(T) {
      for (size_t i = 0; i < found.size(); ++i) {
        const T* items = Items<T>(input) + i / inner * size * inner + i % inner;
        int64_t best = 0;
        for (int64_t j = 1; j < size; ++j) {
          const T item = items[j * inner];
          if (kWantsLargest ? item > items[best * inner] : item < items[best * inner]) best = j;
        }
        found[i] = best;
      }
      return Status();
    }));
    return SetInts(call, 0, type, rest, found);
  });
}

Status L2Loss(Call& call) {
  const Tensor& input = call.in(0);
  return ForReal(input.dtype(), [&]<typename T>(T) {
    HR_ASSIGN_OR_RETURN(char* loss, NewOutput(call, 0, input.dtype(), {}));
    const T* items = Items<T>(input);
    const int64_t count = Count(input);
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; ++i) sum += items[i] * items[i];
    *reinterpret_cast<T*>(loss) = static_cast<T>(sum / 2);
    return Status();
  });
}

Kernel Cumsum(Setup& setup) {
  return OnTensors([is_exclusive = setup.attrs.Bool("exclusive", false),
                    is_reversed = setup.attrs.Bool("reverse", false)](Call& call) {
    const Tensor& input = call.in(0);
    const Shape& shape = input.shape();
    HR_ASSIGN_OR_RETURN(const size_t axis, AxisIn(call.in(1), shape.size()));
    HR_RETURN_IF_ERROR(NewOutput(call, 0, input.dtype(), shape).status());
    const int64_t size = shape[axis];
    const int64_t inner = Count(shape, axis + 1);
    const int64_t lines = size == 0 ? 0 : Count(shape) / size;
    return ForNumber(input.dtype(), [&]<typename T>(T) {
      const T* from = Items<T>(input);
      T* to = Items<T>(call.outputs[0].tensor());
      for (int64_t line = 0; line < lines; ++line) {
        const int64_t start = line / inner * size * inner + line % inner;
        T sum = 0;
        for (int64_t i = 0; i < size; ++i) {
          const int64_t at = start + (is_reversed ? size - 1 - i : i) * inner;
          to[at] = is_exclusive ? sum : sum + from[at];
          sum += from[at];
        }
      }
      return Status();
    });
  });
}

// Counts each of the `rows` by itself. Numbers past the last bin are passed over.
Status CountInBins(Call& call, const Shape& rows, bool is_binary) {
  HR_ASSIGN_OR_RETURN(const Ints numbers, Ints::Below(call.in(0), INT64_MAX, "the input"));
  HR_ASSIGN_OR_RETURN(const int64_t bins, OneInt(call.in(1), "the size"));
  const Tensor& weights = call.in(2);
  const bool has_weights = Count(weights) > 0;
  if (has_weights) HR_RETURN_IF_ERROR(CheckSameShape(call.in(0).shape(), weights.shape()));
  HR_RETURN_IF_ERROR(SetOutput(call, 0, Zeros(call.device, weights.dtype(), Joined(rows, {bins}))));
  const int64_t width = Count(call.in(0).shape(), rows.size());
  return ForNumber(weights.dtype(), [&]<typename T>(T) {
    for (int64_t i = 0; i < numbers.size(); ++i) {
      if (numbers[i] >= bins) continue;
      T& bin = Items<T>(call.outputs[0].tensor())[i / width * bins + numbers[i]];
      bin = is_binary ? 1 : bin + (has_weights ? Items<T>(weights)[i] : 1);
    }
    return Status();
  });
}

Status Bincount(Call& call) { return CountInBins(call, {}, false); }

Kernel DenseBincount(Setup& setup) {
  return OnTensors([is_binary = setup.attrs.Bool("binary_output", false)](Call& call) {
    const Shape& shape = call.in(0).shape();
    if (shape.size() > 2) return InvalidArgument("the input has over two axes, ", ShapeText(shape));
    return CountInBins(call, Part(shape, 0, shape.size() == 2 ? 1 : 0), is_binary);
  });
}

}  // namespace

StatusOr<Tensor> SumTo(const Device& device, const Tensor& tensor, const Shape& kept) {
  return Fold(device, kSums, 0, tensor, kept);
}

constinit const OpTable kReductionOps = {
    {"Sum(input: T, reduction_indices: Tidx=int32) -> (output: T)", Reduction<SumTo>},
    {"Mean(input: T, reduction_indices: Tidx=int32) -> (output: T)", Reduction<MeanTo>},
    {"Prod(input: T, reduction_indices: Tidx=int32) -> (output: T)",
     Reduction<FoldWith<kProducts, kOne>>},
    {"Max(input: T, reduction_indices: Tidx=int32) -> (output: T)",
     Reduction<FoldWith<kMaxima, kLowest>>},
    {"Min(input: T, reduction_indices: Tidx=int32) -> (output: T)",
     Reduction<FoldWith<kMinima, kInfinity>>},
    {"All(input: bool, reduction_indices: Tidx=int32) -> (output: bool)",
     Reduction<FoldWith<kConjunctions, kOne>>},
    {"Any(input: bool, reduction_indices: Tidx=int32) -> (output: bool)",
     Reduction<FoldWith<kDisjunctions, kZero>>},
    {"ArgMax(input: T, dimension: Tidx=int32) -> (output: output_type=int64)", ArgExtreme<true>},
    {"ArgMin(input: T, dimension: Tidx=int32) -> (output: output_type=int64)", ArgExtreme<false>},
    {"L2Loss(t: T) -> (output: T)", Widened<Plain<L2Loss>, Domain::kReals>},
    {"Cumsum(x: T, axis: Tidx=int32) -> (out: T)", Widened<Cumsum>},
    {"Bincount(arr: int32, size: int32, weights: T) -> (bins: T)", Plain<Bincount>},
    {"DenseBincount(input: Tidx, size: Tidx, weights: T) -> (output: T)", DenseBincount},
};

}  // namespace headrace::ops
