// Ops that compute each item from the same item of one or two tensors.
#pragma once

#include <cstdint>
#include <type_traits>

#include "headrace/ops/kernel.h"
#include "headrace/ops/simd.h"

namespace headrace::ops {

// z[i] = f(x[i], y[i]), or f(x[i]). `z` may be `x` or `y`.
using Loop = void (*)(const void* x, const void* y, void* z, int64_t count);

// One function's loops. Null for a type that it does not support.
struct Loops {
  StatusOr<Loop> For(DType dtype) const;

  Loop float32 = nullptr;
  Loop float64 = nullptr;
  Loop int32 = nullptr;
  Loop int64 = nullptr;
  Loop boolean = nullptr;
  bool gives_bool = false;
};

// These write over an argument that nobody else holds. Combine broadcasts.
StatusOr<Tensor> Map(const Device& device, const Loops& loops, Tensor x);
StatusOr<Tensor> Combine(const Device& device, const Loops& loops, Tensor x, Tensor y);

// Combine, from a call's inputs to its output.
Status CombineInputs(Call& call, const Loops& loops);

// These take the narrow types too.
Kernel UnaryKernel(Setup& setup, const Loops& loops);
Kernel BinaryKernel(Setup& setup, const Loops& loops, bool broadcasts);

template <const Loops& kLoops>
Kernel Unary(Setup& setup) {
  return UnaryKernel(setup, kLoops);
}

template <const Loops& kLoops>
Kernel Binary(Setup& setup) {
  return BinaryKernel(setup, kLoops, true);
}

// For two inputs of the same shape.
template <const Loops& kLoops>
Kernel Paired(Setup& setup) {
  return BinaryKernel(setup, kLoops, false);
}

template <auto kFunction, typename T>
auto Evaluate(const T* x, const T* y, int64_t i) {
  // Clang 19 gives lambdas of different files the same symbol if the parameter itself is called.
  constexpr auto kCopy = kFunction;
  if constexpr (std::is_invocable_v<decltype(kFunction), T>) {
    return kCopy(x[i]);
  } else {
    return kCopy(x[i], y[i]);
  }
}

template <auto kFunction, typename T>
using ResultOf = decltype(Evaluate<kFunction, T>(nullptr, nullptr, 0));

template <auto kFunction, typename T>
void LoopOf(const void* x, const void* y, void* z, int64_t count) {
  using Result = std::conditional_t<std::is_same_v<ResultOf<kFunction, T>, bool>, uint8_t, T>;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    static_cast<Result*>(z)[i] =
        Evaluate<kFunction>(static_cast<const T*>(x), static_cast<const T*>(y), i);
  }
}

// The loops of a generic lambda with one or two parameters.
template <auto kFunction>
inline constexpr Loops kOnReals = {.float32 = LoopOf<kFunction, float>,
                                   .float64 = LoopOf<kFunction, double>,
                                   .gives_bool = std::is_same_v<ResultOf<kFunction, float>, bool>};

template <auto kFunction>
inline constexpr Loops kOnNumbers = {
    .float32 = LoopOf<kFunction, float>,
    .float64 = LoopOf<kFunction, double>,
    .int32 = LoopOf<kFunction, int32_t>,
    .int64 = LoopOf<kFunction, int64_t>,
    .gives_bool = std::is_same_v<ResultOf<kFunction, float>, bool>};

// A bool that a peer sent may be any byte, so it is read as one.
template <auto kFunction>
inline constexpr Loops kOnBools = {.boolean = LoopOf<kFunction, uint8_t>, .gives_bool = true};

template <typename T, auto kMember>
void SimdLoop(const void* x, const void* /*y*/, void* z, int64_t count) {
  (Simd<T>().*kMember)(static_cast<const T*>(x), static_cast<T*>(z), count);
}

// Those that other families use too.
extern const Loops kSums;
extern const Loops kDifferences;
extern const Loops kProducts;
extern const Loops kMaxima;
extern const Loops kMinima;
extern const Loops kConjunctions;
extern const Loops kDisjunctions;

}  // namespace headrace::ops
