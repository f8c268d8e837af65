// Ops that make a tensor from a few numbers.
#include <cmath>
#include <cstring>

#include "headrace/ops/containers.h"
#include "headrace/ops/families.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

Status Fill(Call& call) {
  HR_ASSIGN_OR_RETURN(const Shape shape, ShapeIn(call.in(0), "dims"));
  if (call.in(1).shape() != Shape{1}) HR_RETURN_IF_ERROR(CheckRank(call.in(1), 0, "the value"));
  return SetOutput(call, 0, Expand(call.device, Reshaped(call.in(1), {}), shape));
}

Status ZerosLike(Call& call) {
  HR_ASSIGN_OR_RETURN(call.outputs[0], ZerosFor(call.device, call.inputs[0]));
  return {};
}

Status OnesLike(Call& call) {
  if (IsString(call.in(0).dtype())) return Unsupported(call.in(0).dtype());
  HR_RETURN_IF_ERROR(SetBool(call, true));
  HR_ASSIGN_OR_RETURN(const Tensor one,
                      Convert(call.device, call.outputs[0].tensor(), call.in(0).dtype()));
  return SetOutput(call, 0, Expand(call.device, one, call.in(0).shape()));
}

// None if it is negative or too large.
template <typename T>
std::optional<int64_t> StepsBetween(T start, T limit, T delta) {
  using Wide = std::conditional_t<std::is_integral_v<T>, __int128, T>;
  Wide steps = (Wide{limit} - start) / delta;
  if constexpr (std::is_integral_v<T>) {
    steps += steps * delta != Wide{limit} - start;
  } else {
    steps = std::ceil(steps);
  }
  if (steps >= 0 && steps < static_cast<Wide>(INT64_MAX)) return static_cast<int64_t>(steps);
  return std::nullopt;
}

Kernel RangeKernel(Setup& setup) {
  RequireWide(setup, "Tidx");
  return OnTensors([](Call& call) {
    for (const Value& input : call.inputs) {
      if (Count(input.tensor()) != 1) return CheckRank(input.tensor(), 0, "each bound");
    }
    return ForNumber(call.in(0).dtype(), [&]<typename T>(T) {
      const T start = *Items<T>(call.in(0));
      const T limit = *Items<T>(call.in(1));
      const T delta = *Items<T>(call.in(2));
      const bool leads_there = (delta > 0 && start <= limit) || (delta < 0 && start >= limit);
      const auto count = leads_there ? StepsBetween(start, limit, delta) : std::nullopt;
      if (!count) return InvalidArgument("cannot go from ", start, " to ", limit, " by ", delta);
      HR_ASSIGN_OR_RETURN(char* to, NewOutput(call, 0, call.in(0).dtype(), {*count}));
      for (int64_t i = 0; i < *count; ++i) {
        reinterpret_cast<T*>(to)[i] = start + static_cast<T>(i) * delta;
      }
      return Status();
    });
  });
}

// An index out of range sets nothing.
Kernel OneHot(Setup& setup) {
  return Moving([axis_number = setup.attrs.Int("axis", -1)](Call& call) {
    if (ItemSize(call.in(0).dtype()) < sizeof(int32_t)) {
      HR_ASSIGN_OR_RETURN(call.inputs[0], Convert(call.device, call.in(0), DType::kInt32));
    }
    HR_ASSIGN_OR_RETURN(const Ints indices, Ints::Of(call.in(0), "indices"));
    HR_ASSIGN_OR_RETURN(const int64_t depth, OneInt(call.in(1), "the depth"));
    HR_RETURN_IF_ERROR(CheckRank(call.in(2), 0, "on_value"));
    HR_RETURN_IF_ERROR(CheckRank(call.in(3), 0, "off_value"));
    const Shape& old = call.in(0).shape();
    HR_ASSIGN_OR_RETURN(const size_t axis, Axis(axis_number, old.size() + 1));
    const Shape shape = Joined(Joined(Part(old, 0, axis), {depth}), Part(old, axis));
    HR_ASSIGN_OR_RETURN(char* to, NewOutput(call, 0, call.in(2).dtype(), shape));
    const size_t item_size = ItemSize(call.in(2).dtype());
    Repeat(Items<char>(call.in(3)), item_size, Count(shape), to);
    const int64_t inner = Count(old, axis);
    for (int64_t i = 0; i < indices.size(); ++i) {
      if (indices[i] < 0 || indices[i] >= depth) continue;
      const int64_t place = (i / inner * depth + indices[i]) * inner + i % inner;
      std::memcpy(to + place * item_size, Items<char>(call.in(2)), item_size);
    }
    return Status();
  });
}

}  // namespace

constinit const OpTable kFillOps = {
    {"Fill(dims: index_type=int32, value: T) -> (output: T)", Mover<Fill>},
    {"ZerosLike(x: T) -> (y: T)", Unchecked<ZerosLike>},
    {"OnesLike(x: T) -> (y: T)", Plain<OnesLike>},
    {"Range(start: Tidx=int32, limit: Tidx, delta: Tidx) -> (output: Tidx)", RangeKernel},
    {"OneHot(indices: TI=int64, depth: int32, on_value: T, off_value: T) -> (output: T)", OneHot},
};

}  // namespace headrace::ops
