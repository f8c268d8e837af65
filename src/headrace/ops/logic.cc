// Comparisons, and the ops that choose or check by them.
#include <algorithm>
#include <cmath>

#include "absl/strings/escaping.h"
#include "headrace/ops/elementwise.h"
#include "headrace/ops/families.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

constexpr auto kLess = [](auto x, auto y) { return x < y; };
constexpr auto kLessEqual = [](auto x, auto y) { return x <= y; };
constexpr auto kGreater = [](auto x, auto y) { return x > y; };
constexpr auto kGreaterEqual = [](auto x, auto y) { return x >= y; };
constexpr auto kEqual = [](auto x, auto y) { return x == y; };
constexpr auto kSameTruth = [](auto x, auto y) { return (x == 0) == (y == 0); };
constexpr auto kAnd = [](auto x, auto y) -> bool { return (x != 0) & (y != 0); };
constexpr auto kOr = [](auto x, auto y) { return (x | y) != 0; };
constexpr auto kNot = [](auto x) { return x == 0; };
constexpr auto kIsNan = [](auto x) { return std::isnan(x); };
constexpr auto kIsInf = [](auto x) { return std::isinf(x); };
constexpr auto kIsFinite = [](auto x) { return std::isfinite(x); };

StatusOr<Tensor> EqualStrings(const Device& device, const Tensor& x, const Tensor& y) {
  HR_ASSIGN_OR_RETURN(const Shape shape, Broadcast(x.shape(), y.shape()));
  HR_ASSIGN_OR_RETURN(Tensor z, NewTensor(device, DType::kBool, shape));
  const auto compare = [&](int64_t index, int64_t in_x, int64_t in_y) {
    Items<bool>(z)[index] = x.strings()[in_x] == y.strings()[in_y];
    return Status();
  };
  HR_RETURN_IF_ERROR(ForEachBroadcast(shape, x.shape(), y.shape(), compare));
  return z;
}

Status Equal(Call& call, bool needs_broadcast) {
  if (!needs_broadcast && !Broadcast(call.in(0).shape(), call.in(1).shape()).ok()) {
    return SetBool(call, false);
  }
  const DType dtype = call.in(0).dtype();
  if (IsString(dtype)) return SetOutput(call, 0, EqualStrings(call.device, call.in(0), call.in(1)));
  return CombineInputs(call, dtype == DType::kBool ? kOnBools<kSameTruth> : kOnNumbers<kEqual>);
}

template <bool kIsNegated>
Kernel Equality(Setup& setup) {
  Kernel kernel =
      OnTensors([needs_broadcast = setup.attrs.Bool("incompatible_shape_error", true)](Call& call) {
        HR_RETURN_IF_ERROR(Equal(call, needs_broadcast));
        const Tensor& z = call.outputs[0].tensor();
        if (kIsNegated) kOnBools<kNot>.boolean(Items<char>(z), nullptr, Items<char>(z), Count(z));
        return Status();
      });
  const Type type = setup.attrs.TypeAt("T");
  if (type == Type::kBool || type == Type::kString) return kernel;
  return Widening(setup, Domain::kNumbers, std::move(kernel));
}

Status SelectBroadcast(Call& call) {
  HR_ASSIGN_OR_RETURN(Shape shape, Broadcast(call.in(1).shape(), call.in(2).shape()));
  HR_ASSIGN_OR_RETURN(shape, Broadcast(call.in(0).shape(), shape));
  HR_ASSIGN_OR_RETURN(char* result, NewOutput(call, 0, call.in(1).dtype(), shape));
  Strides strides[3];
  for (size_t i = 0; i < 3; ++i) strides[i] = BroadcastStrides(call.in(i).shape(), shape.size());
  ForEachRun(shape, {&strides[0], &strides[1], &strides[2]}, [&](const StridedRun& at) {
    ForItemSize(ItemSize(call.in(1).dtype()), [&]<typename T>(T) {
      const char* condition = Items<char>(call.in(0)) + at.start[0];
      const T* sides[] = {Items<T>(call.in(2)) + at.start[2], Items<T>(call.in(1)) + at.start[1]};
      const int64_t steps[] = {at.step[2], at.step[1]};
      T* to = reinterpret_cast<T*>(result) + at.first;
      for (int64_t i = 0; i < at.count; ++i) {
        const bool side =
            condition[i * at.step[0]] != 0;  // An index, as a branch would often miss.
        to[i] = sides[side][i * steps[side]];
      }
    });
  });
  return {};
}

// The condition is one for all, one for each row, or one for each item.
Status Select(Call& call) {
  const Shape& shape = call.in(1).shape();
  HR_RETURN_IF_ERROR(CheckSameShape(shape, call.in(2).shape()));
  Shape condition = call.in(0).shape();
  if (!condition.empty()) {
    HR_RETURN_IF_ERROR(
        CheckSameShape(condition, condition.size() == 1 ? Part(shape, 0, 1) : shape));
  }
  condition.resize(shape.size(), 1);
  call.inputs[0] = Reshaped(call.in(0), std::move(condition));
  return SelectBroadcast(call);
}

Status Where(Call& call) {
  HR_ASSIGN_OR_RETURN(const Tensor mask, Convert(call.device, call.in(0), DType::kBool));
  const std::string_view bytes = mask.data().view();
  const Shape& shape = mask.shape();
  const auto rank = static_cast<int64_t>(shape.size());
  const int64_t found = Count(mask) - std::ranges::count(bytes, 0);
  HR_ASSIGN_OR_RETURN(char* result, NewOutput(call, 0, DType::kInt64, {found, rank}));
  auto* to = reinterpret_cast<int64_t*>(result);
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (bytes[i] == 0) continue;
    for (int64_t axis = rank, rest = i; axis-- > 0; rest /= shape[axis]) {
      to[axis] = rest % shape[axis];
    }
    to += rank;
  }
  return {};
}

// Python's rule: a scalar by its value, and anything else by whether it has items.
Status ToBool(Call& call) {
  const Tensor& input = call.in(0);
  if (!input.shape().empty()) return SetBool(call, Count(input) > 0);
  if (IsString(input.dtype())) return SetBool(call, !input.strings()[0].empty());
  return SetOutput(call, 0, Convert(call.device, input, DType::kBool));
}

// Its first items. The text has to fit in an error.
std::string Summary(const Device& device, const Tensor& tensor, int64_t items_max) {
  constexpr size_t kBytesMax = 1000;
  const bool is_real = IsReal(tensor.dtype());
  const StatusOr<Tensor> wide = Convert(device, tensor, is_real ? DType::kFloat64 : DType::kInt64);
  if (!wide.ok() && !IsString(tensor.dtype())) return tensor.Describe();
  std::string text;
  for (int64_t i = 0; i < Count(tensor); ++i) {
    if ((i == items_max && !tensor.shape().empty()) || text.size() > kBytesMax) return text + "...";
    if (i > 0) text += ' ';
    if (!wide.ok()) {
      text += absl::CHexEscape(tensor.strings()[i].substr(0, kBytesMax));
    } else if (is_real) {
      absl::StrAppend(&text, Items<double>(*wide)[i]);
    } else {
      absl::StrAppend(&text, Items<int64_t>(*wide)[i]);
    }
  }
  return text;
}

Kernel Assert(Setup& setup) {
  return OnTensors([items_max = setup.attrs.Int("summarize", 3)](Call& call) {
    HR_RETURN_IF_ERROR(CheckRank(call.in(0), 0, "the condition"));
    if (*Items<char>(call.in(0)) != 0) return Status();
    constexpr size_t kBytesMax = 3000;
    std::string text = "assertion failed:";
    for (size_t i = 1; i < call.inputs.size() && text.size() < kBytesMax; ++i) {
      text += " [" + Summary(call.device, call.in(i), items_max) + "]";
    }
    return InvalidArgument(text);
  });
}

Kernel CheckNumerics(Setup& setup) {
  return OnTensors([message = setup.attrs.String("message")](Call& call) {
    call.outputs[0] = call.inputs[0];
    return ForReal(call.in(0).dtype(), [&]<typename T>(T) {
      const std::span items(Items<T>(call.in(0)), Count(call.in(0)));
      const auto bad = std::ranges::find_if_not(items, kIsFinite);
      if (bad == items.end()) return Status();
      return InvalidArgument(message, ": item ", bad - items.begin(), " is ",
                             std::isnan(*bad) ? "NaN" : "Inf");
    });
  });
}

// Gives the number of boundaries that each item is not below.
Kernel Bucketize(Setup& setup) {
  std::vector<float> boundaries = setup.attrs.Floats("boundaries");
  if (!std::ranges::is_sorted(boundaries)) {
    setup.attrs.Refuse(InvalidArgument("the attr 'boundaries' must be sorted"));
  }
  return OnTensors([boundaries = std::move(boundaries)](Call& call) {
    const Tensor& input = call.in(0);
    const DType dtype = input.dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
    HR_ASSIGN_OR_RETURN(Tensor items, Convert(call.device, input, dtype));
    HR_ASSIGN_OR_RETURN(items, Convert(call.device, items, DType::kFloat64));
    HR_ASSIGN_OR_RETURN(char* to, NewOutput(call, 0, DType::kInt32, input.shape()));
    for (int64_t i = 0, count = Count(input); i < count; ++i) {
      const auto above =
          std::upper_bound(boundaries.begin(), boundaries.end(), Items<double>(items)[i]);
      reinterpret_cast<int32_t*>(to)[i] = static_cast<int32_t>(above - boundaries.begin());
    }
    return Status();
  });
}

}  // namespace

constinit const Loops kConjunctions = kOnBools<kAnd>;
constinit const Loops kDisjunctions = kOnBools<kOr>;

constinit const OpTable kLogicOps = {
    {"Bucketize(input: T) -> (output: int32)", Bucketize},
    {"Less(x: T, y: T) -> (z: bool)", Binary<kOnNumbers<kLess>>},
    {"LessEqual(x: T, y: T) -> (z: bool)", Binary<kOnNumbers<kLessEqual>>},
    {"Greater(x: T, y: T) -> (z: bool)", Binary<kOnNumbers<kGreater>>},
    {"GreaterEqual(x: T, y: T) -> (z: bool)", Binary<kOnNumbers<kGreaterEqual>>},
    {"Equal(x: T, y: T) -> (z: bool)", Equality<false>},
    {"NotEqual(x: T, y: T) -> (z: bool)", Equality<true>},
    {"LogicalAnd(x: bool, y: bool) -> (z: bool)", Binary<kConjunctions>},
    {"LogicalOr(x: bool, y: bool) -> (z: bool)", Binary<kDisjunctions>},
    {"LogicalNot(x: bool) -> (y: bool)", Unary<kOnBools<kNot>>},
    {"IsNan(x: T) -> (y: bool)", Unary<kOnReals<kIsNan>>},
    {"IsInf(x: T) -> (y: bool)", Unary<kOnReals<kIsInf>>},
    {"IsFinite(x: T) -> (y: bool)", Unary<kOnReals<kIsFinite>>},
    {"Select(condition: bool, t: T, e: T) -> (output: T)", Mover<Select>},
    {"SelectV2(condition: bool, t: T, e: T) -> (output: T)", Mover<SelectBroadcast>},
    {"Where(input: T=bool) -> (index: int64)", Plain<Where>},
    {"ToBool(input: T) -> (output: bool)", Plain<ToBool>},
    {"Assert(condition: bool, data: list T) -> ()", Assert},
    {"CheckNumerics(tensor: T) -> (output: T)", Widened<CheckNumerics, Domain::kReals>},
};

}  // namespace headrace::ops
