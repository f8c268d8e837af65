// Running sums and counts, with which ragged tensors find their rows.
#include "headrace/ops/families.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/widening.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

Status Accumulate(Call& call, bool is_exclusive, bool is_reversed) {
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
}

Kernel Cumsum(Setup& setup) {
  return OnTensors([is_exclusive = setup.attrs.Bool("exclusive", false),
                    is_reversed = setup.attrs.Bool("reverse", false)](Call& call) {
    return Accumulate(call, is_exclusive, is_reversed);
  });
}

// Counts each of the `rows` by itself. Numbers past the last bin are passed over.
Status CountInBins(Call& call, const Shape& rows, bool only_marks) {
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
      bin = only_marks ? 1 : bin + (has_weights ? Items<T>(weights)[i] : 1);
    }
    return Status();
  });
}

Status Bincount(Call& call) { return CountInBins(call, {}, false); }

Kernel DenseBincount(Setup& setup) {
  return OnTensors([only_marks = setup.attrs.Bool("binary_output", false)](Call& call) {
    const Shape& shape = call.in(0).shape();
    if (shape.size() > 2) return InvalidArgument("the input has over two axes, ", Text(shape));
    return CountInBins(call, Part(shape, 0, shape.size() == 2 ? 1 : 0), only_marks);
  });
}

constexpr OpSpec kTallyOps[] = {
    {"Cumsum(x: T, axis: Tidx=int32) -> (out: T)", Widened<Cumsum>},
    {"Bincount(arr: int32, size: int32, weights: T) -> (bins: T)", Plain<Bincount>},
    {"DenseBincount(input: Tidx, size: Tidx, weights: T) -> (output: T)", DenseBincount},
};

}  // namespace

std::span<const OpSpec> TallyOps() { return kTallyOps; }

}  // namespace headrace::ops
