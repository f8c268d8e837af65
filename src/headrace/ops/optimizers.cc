// One step of an optimiser, on all of a variable or on some of its rows.
#include "headrace/ops/families.h"
#include "headrace/ops/simd.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/variables.h"

namespace headrace::ops {
namespace {

constexpr int64_t kPieceItemsMin = 1 << 17;

enum class Rule { kDescent, kMomentum, kAdagrad, kAdam };
enum Layout { kDense, kSparse };  // Of the gradient.

// An op's inputs are its variables, and then scalars with the gradient somewhere among them. A
// sparse op's indices follow the gradient.
struct Optimizer {
  Rule rule;
  size_t variables;
  size_t gradient_at;
  bool is_sparse = false;
  bool option = false;
};

template <typename T>
auto RuleLoop(Rule rule) {
  const SimdLoops<T>& loops = Simd<T>();
  if (rule == Rule::kDescent) return loops.descent;
  if (rule == Rule::kMomentum) return loops.momentum;
  return rule == Rule::kAdagrad ? loops.adagrad : loops.adam;
}

template <typename T>
Status ApplyRule(const Call& call, const Optimizer& optimizer, std::span<Tensor* const> variables,
                 const Ints* rows) {
  const Tensor& gradient = call.in(optimizer.gradient_at);
  Update<T> common{.option = optimizer.option};
  for (size_t i = variables.size(), found = 0; i < call.inputs.size(); ++i) {
    if (i == optimizer.gradient_at || (rows && i == optimizer.gradient_at + 1)) continue;
    HR_RETURN_IF_ERROR(CheckRank(call.in(i), 0, "each hyperparameter"));
    common.scalars[found++] = *Items<T>(call.in(i));
  }
  for (Tensor* variable : variables) HR_RETURN_IF_ERROR(MakeWritable(call.device, *variable));
  const auto apply = [&, loop = RuleLoop<T>(optimizer.rule)](int64_t to, int64_t from,
                                                             int64_t count) {
    Update<T> update = common;
    for (size_t i = 0; i < variables.size(); ++i)
      update.variables[i] = Items<T>(*variables[i]) + to;
    update.gradient = Items<T>(gradient) + from;
    update.count = count;
    loop(update);
  };
  if (!rows) {
    return ParallelRanges(call.device, Count(gradient), kPieceItemsMin,
                          [&](int64_t begin, int64_t end) { apply(begin, begin, end - begin); });
  }
  const int64_t size = Count(gradient.shape(), 1);
  for (int64_t i = 0; i < rows->size(); ++i) apply((*rows)[i] * size, i * size, size);
  return {};
}

Status Step(const Call& call, const Optimizer& optimizer, std::span<Tensor* const> variables) {
  const Tensor& weights = *variables[0];
  const Tensor& gradient = call.in(optimizer.gradient_at);
  for (const Tensor* slot : variables) {
    HR_RETURN_IF_ERROR(CheckSameShape(weights.shape(), slot->shape()));
  }
  std::optional<Ints> rows;
  if (optimizer.is_sparse) {
    const Tensor& indices = call.in(optimizer.gradient_at + 1);
    HR_RETURN_IF_ERROR(CheckRank(indices, 1, "indices"));
    HR_RETURN_IF_ERROR(CheckRows(weights, indices, gradient));
    HR_ASSIGN_OR_RETURN(rows, Ints::Below(indices, weights.shape()[0], "indices"));
  } else {
    HR_RETURN_IF_ERROR(CheckSameShape(weights.shape(), gradient.shape()));
  }
  return ForReal(gradient.dtype(), [&]<typename T>(T) {
    return ApplyRule<T>(call, optimizer, variables, rows ? &*rows : nullptr);
  });
}

template <const Optimizer& kOptimizer, Layout kLayout = kDense>
Kernel Apply(Setup& setup) {
  Optimizer optimizer = kOptimizer;
  optimizer.is_sparse = kLayout == kSparse;
  optimizer.option = optimizer.rule == Rule::kAdagrad ? setup.attrs.Bool("update_slots", true)
                                                      : setup.attrs.Bool("use_nesterov", false);
  return Updating(optimizer.variables, [optimizer](Call& call) {
    return WithVariables(
        call.device, call.inputs.first(optimizer.variables),
        call.inputs[optimizer.gradient_at].type(),
        [&](std::span<Tensor* const> variables) { return Step(call, optimizer, variables); });
  });
}

constexpr Optimizer kDescent = {.rule = Rule::kDescent, .variables = 1, .gradient_at = 2};
constexpr Optimizer kMomentum = {.rule = Rule::kMomentum, .variables = 2, .gradient_at = 3};
constexpr Optimizer kAdagrad = {.rule = Rule::kAdagrad, .variables = 2, .gradient_at = 3};
constexpr Optimizer kAdagradV2 = {.rule = Rule::kAdagrad, .variables = 2, .gradient_at = 4};
constexpr Optimizer kAdam = {.rule = Rule::kAdam, .variables = 3, .gradient_at = 9};

}  // namespace

constinit const OpTable kOptimizerOps = {
    {"ResourceApplyGradientDescent(var: resource, alpha: T, delta: T) -> ()", Apply<kDescent>},
    {"ResourceApplyMomentum(var: resource, accum: resource, lr: T, grad: T, momentum: T) -> ()",
     Apply<kMomentum>},
    {"ResourceApplyAdagrad(var: resource, accum: resource, lr: T, grad: T) -> ()", Apply<kAdagrad>},
    {"ResourceApplyAdagradV2(var: resource, accum: resource, lr: T, epsilon: T, grad: T) -> ()",
     Apply<kAdagradV2>},
    {"ResourceApplyAdam(var: resource, m: resource, v: resource, beta1_power: T, beta2_power: T, "
     "lr: T, beta1: T, beta2: T, epsilon: T, grad: T) -> ()",
     Apply<kAdam>},
    {"ResourceSparseApplyMomentum(var: resource, accum: resource, lr: T, grad: T, "
     "indices: Tindices, momentum: T) -> ()",
     Apply<kMomentum, kSparse>},
    {"ResourceSparseApplyAdagrad(var: resource, accum: resource, lr: T, grad: T, "
     "indices: Tindices) -> ()",
     Apply<kAdagrad, kSparse>},
    {"ResourceSparseApplyAdagradV2(var: resource, accum: resource, lr: T, epsilon: T, grad: T, "
     "indices: Tindices) -> ()",
     Apply<kAdagradV2, kSparse>},
    {"ApplyGradientDescent(var: ref T, alpha: T, delta: T) -> (out: ref T)", Apply<kDescent>},
    {"ApplyMomentum(var: ref T, accum: ref T, lr: T, grad: T, momentum: T) -> (out: ref T)",
     Apply<kMomentum>},
    {"ApplyAdagrad(var: ref T, accum: ref T, lr: T, grad: T) -> (out: ref T)", Apply<kAdagrad>},
    {"ApplyAdagradV2(var: ref T, accum: ref T, lr: T, epsilon: T, grad: T) -> (out: ref T)",
     Apply<kAdagradV2>},
    {"ApplyAdam(var: ref T, m: ref T, v: ref T, beta1_power: T, beta2_power: T, lr: T, beta1: T, "
     "beta2: T, epsilon: T, grad: T) -> (out: ref T)",
     Apply<kAdam>},
    {"SparseApplyMomentum(var: ref T, accum: ref T, lr: T, grad: T, indices: Tindices, "
     "momentum: T) -> (out: ref T)",
     Apply<kMomentum, kSparse>},
    {"SparseApplyAdagrad(var: ref T, accum: ref T, lr: T, grad: T, indices: Tindices) -> "
     "(out: ref T)",
     Apply<kAdagrad, kSparse>},
    {"SparseApplyAdagradV2(var: ref T, accum: ref T, lr: T, epsilon: T, grad: T, "
     "indices: Tindices) -> (out: ref T)",
     Apply<kAdagradV2, kSparse>},
};

}  // namespace headrace::ops
