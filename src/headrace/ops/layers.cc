// Biases and activations, alone and after a product.
#include <cmath>

#include "absl/strings/str_join.h"
#include "headrace/ops/elementwise.h"
#include "headrace/ops/families.h"
#include "headrace/ops/shared.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

constexpr auto kRelu = [](auto x) { return x < 0 ? 0 : x; };
constexpr auto kRelu6 = [](auto x) { return x < 0 ? 0 : x > 6 ? 6 : x; };
constexpr auto kElu = [](auto x) { return x < 0 ? std::expm1(x) : x; };
constexpr auto kSoftplus = [](auto x) { return kRelu(x) + std::log1p(std::exp(-std::abs(x))); };
constexpr auto kLeakyRelu = [](auto x, auto alpha) { return x > 0 ? x : x * alpha; };
constexpr Loops kTanhs = {SimdLoop<float, &SimdLoops<float>::tanh>,
                          SimdLoop<double, &SimdLoops<double>::tanh>};
constexpr Loops kSigmoids = {SimdLoop<float, &SimdLoops<float>::sigmoid>,
                             SimdLoop<double, &SimdLoops<double>::sigmoid>};

constexpr auto kReluGrad = [](auto dy, auto x) { return x > 0 ? dy : 0; };
constexpr auto kRelu6Grad = [](auto dy, auto x) { return x > 0 && x < 6 ? dy : 0; };
constexpr auto kEluGrad = [](auto dy, auto y) { return y < 0 ? (y + 1) * dy : dy; };
constexpr auto kSoftplusGrad = [](auto dy, auto x) { return dy / (1 + std::exp(-x)); };
constexpr auto kLeakySlope = [](auto x, auto alpha) { return x > 0 ? 1 : alpha; };
constexpr auto kTanhGrad = [](auto y, auto dy) { return dy * (1 - y * y); };
constexpr auto kSigmoidGrad = [](auto y, auto dy) { return dy * y * (1 - y); };

constexpr float kDefaultAlpha = 0.2F;

StatusOr<Tensor> WithAlpha(const Device& device, const Loops& loops, Tensor x, float alpha) {
  HR_ASSIGN_OR_RETURN(Tensor scalar, NewTensor(device, DType::kFloat32, {}));
  *Items<float>(scalar) = alpha;
  HR_ASSIGN_OR_RETURN(scalar, Convert(device, scalar, x.dtype()));
  return Combine(device, loops, std::move(x), std::move(scalar));
}

Kernel LeakyRelu(Setup& setup) {
  return OnTensors([alpha = setup.attrs.Float("alpha", kDefaultAlpha)](Call& call) {
    return SetOutput(call, 0, WithAlpha(call.device, kOnReals<kLeakyRelu>, Take(call, 0), alpha));
  });
}

Kernel LeakyReluGrad(Setup& setup) {
  return OnTensors([alpha = setup.attrs.Float("alpha", kDefaultAlpha)](Call& call) {
    HR_RETURN_IF_ERROR(CheckSameShape(call.in(0).shape(), call.in(1).shape()));
    HR_ASSIGN_OR_RETURN(call.inputs[1],
                        WithAlpha(call.device, kOnReals<kLeakySlope>, Take(call, 1), alpha));
    return CombineInputs(call, kProducts);
  });
}

bool HasChannelsFirst(AttrReader& attrs) {
  const std::string format = attrs.String("data_format", "NHWC");
  if (format != "NHWC" && format != "NCHW") {
    attrs.Refuse(InvalidArgument("the data format must be NHWC or NCHW, not '", format, "'"));
  }
  return format == "NCHW";
}

// `shape` with 1 on all axes but that of the channels.
StatusOr<Shape> ChannelsOf(const Shape& shape, bool channels_first) {
  if (shape.size() < 2) return InvalidArgument("the shape ", ShapeText(shape), " has no channels");
  const size_t axis = channels_first ? 1 : shape.size() - 1;
  Shape channels(shape.size(), 1);
  channels[axis] = shape[axis];
  return channels;
}

StatusOr<Tensor> AddBias(const Device& device, Tensor x, const Tensor& bias, bool channels_first) {
  HR_ASSIGN_OR_RETURN(Shape channels, ChannelsOf(x.shape(), channels_first));
  if (bias.shape() != Shape{Count(channels)}) {
    return InvalidArgument("a bias of ", ShapeText(bias.shape()), " does not fit ",
                           ShapeText(x.shape()));
  }
  return Combine(device, kSums, std::move(x), Reshaped(bias, std::move(channels)));
}

Kernel BiasAdd(Setup& setup) {
  return OnTensors([channels_first = HasChannelsFirst(setup.attrs)](Call& call) {
    return SetOutput(call, 0, AddBias(call.device, Take(call, 0), call.in(1), channels_first));
  });
}

Kernel BiasAddGrad(Setup& setup) {
  return OnTensors([channels_first = HasChannelsFirst(setup.attrs)](Call& call) {
    HR_ASSIGN_OR_RETURN(const Shape channels, ChannelsOf(call.in(0).shape(), channels_first));
    HR_ASSIGN_OR_RETURN(const Tensor sums, SumTo(call.device, call.in(0), channels));
    return SetOutput(call, 0, Reshaped(sums, {Count(channels)}));
  });
}

// What follows a product: a bias, then perhaps a further term, then perhaps an activation.
struct Fusion {
  explicit Fusion(AttrReader& attrs);

  bool has_term = false;
  const Loops* activation = nullptr;
  float alpha;
};

Fusion::Fusion(AttrReader& attrs) : alpha(attrs.Float("leakyrelu_alpha", kDefaultAlpha)) {
  constexpr std::pair<std::string_view, const Loops*> kActivations[] = {
      {"Relu", &kOnNumbers<kRelu>}, {"Relu6", &kOnReals<kRelu6>},
      {"Elu", &kOnReals<kElu>},     {"Tanh", &kTanhs},
      {"Sigmoid", &kSigmoids},      {"LeakyRelu", &kOnReals<kLeakyRelu>}};
  const std::vector<std::string> names = attrs.Strings("fused_ops");
  size_t taken = 0;
  const auto take = [&](std::string_view name) {
    const bool is_next = taken < names.size() && names[taken] == name;
    if (is_next) ++taken;
    return is_next;
  };
  const bool has_bias = take("BiasAdd");
  has_term = take("Add");
  for (const auto& [name, loops] : kActivations) {
    if (!activation && take(name)) activation = loops;
  }
  const int64_t count = attrs.Int("num_args");
  if (!has_bias || taken < names.size() || count != (has_term ? 2 : 1)) {
    attrs.Refuse(Error(StatusCode::kUnimplemented, "the fusion [", absl::StrJoin(names, ", "),
                       "] with num_args ", count, " is not supported"));
  }
}

Kernel FusedMatMul(Setup& setup) {
  return OnTensors(
      [transposes = Transposes::Of(setup.attrs), fusion = Fusion(setup.attrs)](Call& call) {
        const Device& device = call.device;
        HR_ASSIGN_OR_RETURN(Tensor x, MatMul(device, call.in(0), call.in(1), transposes));
        // A bias of [1, n] is fused too.
        const Tensor bias = Reshaped(call.in(2), {Count(call.in(2))});
        HR_ASSIGN_OR_RETURN(x, AddBias(device, std::move(x), bias, false));
        if (fusion.has_term) {
          HR_ASSIGN_OR_RETURN(x, Combine(device, kSums, std::move(x), call.in(3)));
        }
        const Loops* activation = fusion.activation;
        if (!activation) return SetOutput(call, 0, std::move(x));
        if (activation == &kOnReals<kLeakyRelu>) {
          return SetOutput(call, 0, WithAlpha(device, *activation, std::move(x), fusion.alpha));
        }
        return SetOutput(call, 0, Map(device, *activation, std::move(x)));
      });
}

}  // namespace

constinit const OpTable kLayerOps = {
    {"BiasAdd(value: T, bias: T) -> (output: T)", Widened<BiasAdd>},
    {"BiasAddGrad(out_backprop: T) -> (output: T)", BiasAddGrad},
    {"_FusedMatMul(a: T, b: T, args: num_args * T) -> (product: T)", FusedMatMul},
    {"Relu(features: T) -> (activations: T)", Unary<kOnNumbers<kRelu>>},
    {"Relu6(features: T) -> (activations: T)", Unary<kOnReals<kRelu6>>},
    {"Elu(features: T) -> (activations: T)", Unary<kOnReals<kElu>>},
    {"LeakyRelu(features: T=float32) -> (activations: T)", Widened<LeakyRelu, Domain::kReals>},
    {"Softplus(features: T) -> (activations: T)", Unary<kOnReals<kSoftplus>>},
    {"Tanh(x: T) -> (y: T)", Unary<kTanhs>},
    {"Sigmoid(x: T) -> (y: T)", Unary<kSigmoids>},
    {"ReluGrad(gradients: T, features: T) -> (backprops: T)", Paired<kOnReals<kReluGrad>>},
    {"Relu6Grad(gradients: T, features: T) -> (backprops: T)", Paired<kOnReals<kRelu6Grad>>},
    {"EluGrad(gradients: T, outputs: T) -> (backprops: T)", Paired<kOnReals<kEluGrad>>},
    {"LeakyReluGrad(gradients: T=float32, features: T) -> (backprops: T)", LeakyReluGrad},
    {"SoftplusGrad(gradients: T, features: T) -> (backprops: T)", Paired<kOnReals<kSoftplusGrad>>},
    {"TanhGrad(y: T, dy: T) -> (z: T)", Paired<kOnReals<kTanhGrad>>},
    {"SigmoidGrad(y: T, dy: T) -> (z: T)", Paired<kOnReals<kSigmoidGrad>>},
};

}  // namespace headrace::ops
