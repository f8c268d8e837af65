// Arithmetic on each item. Integers wrap around.
#include <cmath>

#include "headrace/ops/containers.h"
#include "headrace/ops/elementwise.h"
#include "headrace/ops/families.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

constexpr auto kAdd = [](auto x, auto y) { return x + y; };
constexpr auto kSubtract = [](auto x, auto y) { return x - y; };
constexpr auto kMultiply = [](auto x, auto y) { return x * y; };
constexpr auto kMaximum = [](auto x, auto y) { return x > y || std::isnan(x) ? x : y; };
constexpr auto kMinimum = [](auto x, auto y) { return x < y || std::isnan(x) ? x : y; };
constexpr auto kSquaredDifference = [](auto x, auto y) { return (x - y) * (x - y); };
constexpr auto kDivideOrZero = [](auto x, auto y) { return y == 0 ? 0 : x / y; };
constexpr auto kMultiplyOrZero = [](auto x, auto y) { return y == 0 ? 0 : x * y; };

// The CPU traps on the lowest integer divided by -1.
constexpr auto kDivide = []<typename T>(T x, T y) {
  return std::is_integral_v<T> && y == -1 ? -x : x / y;
};

constexpr auto kFloorDivide = []<typename T>(T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    return y == -1 ? -x : x / y - (x % y != 0 && (x < 0) != (y < 0));
  } else {
    return std::floor(x / y);
  }
};

constexpr auto kFloorModulo = []<typename T>(T x, T y) {
  T rest;
  if constexpr (std::is_integral_v<T>) {
    rest = y == -1 ? 0 : x % y;
  } else {
    rest = std::fmod(x, y);
  }
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
};

constexpr auto kPower = []<typename T>(T x, T y) {
  if constexpr (std::is_integral_v<T>) {
    T power = 1;
    for (; y > 0; y /= 2, x *= x) power *= y % 2 == 1 ? x : 1;
    return power;
  } else {
    return std::pow(x, y);
  }
};

constexpr auto kNegate = [](auto x) { return -x; };
constexpr auto kAbs = []<typename T>(T x) { return x <= 0 ? 0 - x : x; };
constexpr auto kSign = []<typename T>(T x) { return x > 0 ? 1 : x < 0 ? -1 : x; };
constexpr auto kSquare = [](auto x) { return x * x; };
constexpr auto kSqrt = [](auto x) { return std::sqrt(x); };
constexpr auto kRsqrt = [](auto x) { return 1 / std::sqrt(x); };
constexpr auto kReciprocal = [](auto x) { return 1 / x; };
constexpr auto kExpm1 = [](auto x) { return std::expm1(x); };
constexpr auto kLog = [](auto x) { return std::log(x); };
constexpr auto kLog1p = [](auto x) { return std::log1p(x); };
constexpr auto kSin = [](auto x) { return std::sin(x); };
constexpr auto kCos = [](auto x) { return std::cos(x); };
constexpr auto kFloor = [](auto x) { return std::floor(x); };
constexpr auto kCeil = [](auto x) { return std::ceil(x); };
constexpr auto kRound = []<typename T>(T x) { return std::is_integral_v<T> ? x : T(std::rint(x)); };
constexpr auto kSqrtGrad = [](auto y, auto dy) { return dy / 2 / y; };
constexpr auto kRsqrtGrad = [](auto y, auto dy) { return dy / -2 * y * y * y; };
constexpr auto kReciprocalGrad = [](auto y, auto dy) { return -dy * y * y; };
constexpr Loops kExps = {SimdLoop<float, &SimdLoops<float>::exp>,
                         SimdLoop<double, &SimdLoops<double>::exp>};

// Looks for a second operand that integers do not allow.
Status CheckOperands(const Call& call, bool (*is_bad)(int64_t), const char* fault) {
  const Tensor& y = call.in(1);
  if (Count(call.in(0)) == 0 || (y.dtype() != DType::kInt32 && y.dtype() != DType::kInt64)) {
    return {};
  }
  HR_ASSIGN_OR_RETURN(const Ints ints, Ints::Of(y, "y"));
  for (int64_t i = 0; i < ints.size(); ++i) {
    if (is_bad(ints[i])) return InvalidArgument(fault, ": y[", i, "] = ", ints[i]);
  }
  return {};
}

template <auto kFunction>
Status Divide(Call& call) {
  HR_RETURN_IF_ERROR(
      CheckOperands(call, [](int64_t y) { return y == 0; }, "integer division by zero"));
  return CombineInputs(call, kOnNumbers<kFunction>);
}

Status Power(Call& call) {
  HR_RETURN_IF_ERROR(
      CheckOperands(call, [](int64_t y) { return y < 0; }, "an integer to a negative power"));
  return CombineInputs(call, kOnNumbers<kPower>);
}

// Each bound is one for all, or one for each item.
Status Clip(Call& call) {
  for (const size_t bound : {1, 2}) {
    if (call.in(bound).shape().empty()) continue;
    HR_RETURN_IF_ERROR(CheckSameShape(call.in(0).shape(), call.in(bound).shape()));
  }
  HR_ASSIGN_OR_RETURN(Tensor capped, Combine(call.device, kMinima, Take(call, 0), Take(call, 2)));
  return SetOutput(call, 0, Combine(call.device, kMaxima, std::move(capped), Take(call, 1)));
}

Status AddStrings(Call& call) {
  HR_ASSIGN_OR_RETURN(const Shape shape, Broadcast(call.in(0).shape(), call.in(1).shape()));
  std::vector<Tensor> sides;
  size_t bytes = 0;
  for (const Value& input : call.inputs) {
    HR_ASSIGN_OR_RETURN(const Tensor addresses, Addresses(call.device, input.tensor()));
    HR_ASSIGN_OR_RETURN(const Tensor side, Expand(call.device, addresses, shape));
    for (int64_t i = 0; i < Count(shape); ++i) bytes += Items<const std::string*>(side)[i]->size();
    sides.push_back(side);
  }
  return SetOutput(call, 0, NewStrings(call.device, shape, bytes, [&](int64_t index) {
                     return *Items<const std::string*>(sides[0])[index] +
                            *Items<const std::string*>(sides[1])[index];
                   }));
}

Kernel Add(Setup& setup) {
  return setup.attrs.TypeAt("T") == Type::kString ? OnTensors(AddStrings) : Binary<kSums>(setup);
}

Status AddAll(Call& call) {
  if (call.inputs.empty()) return InvalidArgument("there is nothing to add");
  Value sum = std::move(call.inputs[0]);
  for (Value& input : call.inputs.subspan(1)) {
    HR_ASSIGN_OR_RETURN(sum, AddValues(call.device, std::move(sum), std::move(input)));
  }
  call.outputs[0] = std::move(sum);
  return {};
}

Kernel AddN(Setup& setup) {
  return setup.attrs.TypeAt("T") == Type::kVariant ? AddAll : Widened<Unchecked<AddAll>>(setup);
}

Kernel Cast(Setup& setup) {
  if (setup.attrs.Bool("Truncate", false)) {
    setup.attrs.Refuse(Error(StatusCode::kUnimplemented, "the attr 'Truncate' is not supported"));
  }
  return OnTensors([type = setup.attrs.TypeAt("DstT")](Call& call) {
    HR_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(type));
    return SetOutput(call, 0, Convert(call.device, call.in(0), dtype));
  });
}

// A stock master's optimiser joins a chain of ops on each item into this one.
Kernel Composition(Setup& setup) {
  std::vector<Kernel> steps;
  for (const std::string& name : setup.attrs.Strings("op_names")) {
    const Op* op = FindOp(name);
    const auto is_one_of_t = [](const std::vector<Arg>& args) {
      return args.size() == 1 && args[0].type_attr == "T" && args[0].count_attr.empty() &&
             !args[0].is_list && !args[0].is_ref;
    };
    if (op && op->spec.make && op->spec.make != Composition && is_one_of_t(op->inputs) &&
        is_one_of_t(op->outputs)) {
      steps.push_back(op->spec.make(setup));
    } else {
      setup.attrs.Refuse(
          Error(StatusCode::kUnimplemented, "the op '", name, "' is not supported here"));
    }
  }
  return [steps = std::move(steps)](Call& call) {
    call.outputs[0] = std::exchange(call.inputs[0], {});
    for (const Kernel& step : steps) {
      call.inputs[0] = std::exchange(call.outputs[0], {});
      HR_RETURN_IF_ERROR(step(call));
    }
    return Status();
  };
}

}  // namespace

constinit const Loops kSums = kOnNumbers<kAdd>;
constinit const Loops kDifferences = kOnNumbers<kSubtract>;
constinit const Loops kProducts = kOnNumbers<kMultiply>;
constinit const Loops kMaxima = kOnNumbers<kMaximum>;
constinit const Loops kMinima = kOnNumbers<kMinimum>;

constinit const OpTable kArithmeticOps = {
    {"Add(x: T, y: T) -> (z: T)", Add},
    {"AddV2(x: T, y: T) -> (z: T)", Binary<kSums>},
    {"AddN(inputs: N * T) -> (sum: T)", AddN},
    {"Sub(x: T, y: T) -> (z: T)", Binary<kDifferences>},
    {"Mul(x: T, y: T) -> (z: T)", Binary<kProducts>},
    {"MulNoNan(x: T, y: T) -> (z: T)", Binary<kOnReals<kMultiplyOrZero>>},
    {"Div(x: T, y: T) -> (z: T)", Widened<Plain<Divide<kDivide>>>},
    {"RealDiv(x: T, y: T) -> (z: T)", Widened<Plain<Divide<kDivide>>>},
    {"DivNoNan(x: T, y: T) -> (z: T)", Binary<kOnReals<kDivideOrZero>>},
    {"FloorDiv(x: T, y: T) -> (z: T)", Widened<Plain<Divide<kFloorDivide>>>},
    {"FloorMod(x: T, y: T) -> (z: T)", Widened<Plain<Divide<kFloorModulo>>>},
    {"Pow(x: T, y: T) -> (z: T)", Widened<Plain<Power>>},
    {"Maximum(x: T, y: T) -> (z: T)", Binary<kMaxima>},
    {"Minimum(x: T, y: T) -> (z: T)", Binary<kMinima>},
    {"ClipByValue(t: T, clip_value_min: T, clip_value_max: T) -> (output: T)",
     Widened<Plain<Clip>>},
    {"SquaredDifference(x: T, y: T) -> (z: T)", Binary<kOnNumbers<kSquaredDifference>>},
    {"Neg(x: T) -> (y: T)", Unary<kOnNumbers<kNegate>>},
    {"Abs(x: T) -> (y: T)", Unary<kOnNumbers<kAbs>>},
    {"Sign(x: T) -> (y: T)", Unary<kOnNumbers<kSign>>},
    {"Square(x: T) -> (y: T)", Unary<kOnNumbers<kSquare>>},
    {"Sqrt(x: T) -> (y: T)", Unary<kOnReals<kSqrt>>},
    {"Rsqrt(x: T) -> (y: T)", Unary<kOnReals<kRsqrt>>},
    {"Reciprocal(x: T) -> (y: T)", Unary<kOnReals<kReciprocal>>},
    {"Exp(x: T) -> (y: T)", Unary<kExps>},
    {"Expm1(x: T) -> (y: T)", Unary<kOnReals<kExpm1>>},
    {"Log(x: T) -> (y: T)", Unary<kOnReals<kLog>>},
    {"Log1p(x: T) -> (y: T)", Unary<kOnReals<kLog1p>>},
    {"Sin(x: T) -> (y: T)", Unary<kOnReals<kSin>>},
    {"Cos(x: T) -> (y: T)", Unary<kOnReals<kCos>>},
    {"Floor(x: T) -> (y: T)", Unary<kOnReals<kFloor>>},
    {"Ceil(x: T) -> (y: T)", Unary<kOnReals<kCeil>>},
    {"Round(x: T) -> (y: T)", Unary<kOnNumbers<kRound>>},
    {"SqrtGrad(y: T, dy: T) -> (z: T)", Paired<kOnReals<kSqrtGrad>>},
    {"RsqrtGrad(y: T, dy: T) -> (z: T)", Paired<kOnReals<kRsqrtGrad>>},
    {"ReciprocalGrad(y: T, dy: T) -> (z: T)", Paired<kOnReals<kReciprocalGrad>>},
    {"Cast(x: SrcT) -> (y: DstT)", Cast},
    {"_UnaryOpsComposition(x: T) -> (y: T)", Composition},
};

}  // namespace headrace::ops
