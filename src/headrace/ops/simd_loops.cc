#include <Eigen/Core>
#include <cmath>
#include <type_traits>

#include "headrace/ops/simd.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace headrace::ops::HEADRACE_SIMD_TARGET {
namespace {

class NoSubnormals {
 public:
#if defined(__x86_64__)
  NoSubnormals() { _mm_setcsr(saved_ | kFlushResults | kFlushOperands); }
  ~NoSubnormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushResults = 0x8000;
  static constexpr unsigned kFlushOperands = 0x40;

  const unsigned saved_ = _mm_getcsr();
#endif
};

template <typename T, int kOrder>
using Dense = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, kOrder>;
template <typename Dense>
using View = Eigen::Map<Dense, Eigen::Unaligned, Eigen::OuterStride<>>;

template <typename T, int kOrderA, int kOrderB>
void MultiplyAs(const Product<T>& p) {
  const View<const Dense<T, kOrderA>> a(p.a.items, p.rows, p.depth, p.a.stride);
  const View<const Dense<T, kOrderB>> b(p.b.items, p.depth, p.columns, p.b.stride);
  View<Dense<T, Eigen::RowMajor>>(p.product.items, p.rows, p.columns, p.product.stride).noalias() =
      a * b;
}

template <typename T>
void Multiply(const Product<T>& p) {
  constexpr int kAsIs = Eigen::RowMajor;
  constexpr int kTransposed = Eigen::ColMajor;
  [[maybe_unused]] const NoSubnormals scope;
  if (p.a.is_transposed && p.b.is_transposed) return MultiplyAs<T, kTransposed, kTransposed>(p);
  if (p.a.is_transposed) return MultiplyAs<T, kTransposed, kAsIs>(p);
  if (p.b.is_transposed) return MultiplyAs<T, kAsIs, kTransposed>(p);
  MultiplyAs<T, kAsIs, kAsIs>(p);
}

// Eigen does the floats. Those who choose doubles want the C library's accuracy.
template <typename T, auto kFunction>
void Map(const T* from, T* to, int64_t count) {
  [[maybe_unused]] const NoSubnormals scope;
  if constexpr (std::is_same_v<T, float>) {
    Eigen::ArrayXf::Map(to, count) = kFunction(Eigen::ArrayXf::Map(from, count));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = kFunction(from[i]);
  }
}

using std::exp;
using std::tanh;
constexpr auto kExp = [](const auto& x) { return exp(x); };
constexpr auto kTanh = [](const auto& x) { return tanh(x); };
constexpr auto kSigmoid = [](const auto& x) { return 1.0F / (1.0F + exp(-x)); };

// Calls body(i) for each weight.
template <typename T, typename Body>
void ForEachWeight(const Update<T>& update, Body body) {
  [[maybe_unused]] const NoSubnormals scope;
  const int64_t count = update.count;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) body(i);
}

template <typename T>
void Descent(const Update<T>& update) {
  T* weights = update.variables[0];
  const T* gradient = update.gradient;
  const T rate = update.scalars[0];
  ForEachWeight(update, [=](int64_t i) { weights[i] -= gradient[i] * rate; });
}

template <typename T>
void Momentum(const Update<T>& update) {
  T* weights = update.variables[0];
  T* velocity = update.variables[1];
  const T* gradient = update.gradient;
  const T rate = update.scalars[0];
  const T momentum = update.scalars[1];
  const auto advance = [=](int64_t i) {
    return velocity[i] = velocity[i] * momentum + gradient[i];
  };
  if (update.option) {
    ForEachWeight(update,
                  [=](int64_t i) { weights[i] -= (gradient[i] + advance(i) * momentum) * rate; });
  } else {
    ForEachWeight(update, [=](int64_t i) { weights[i] -= advance(i) * rate; });
  }
}

template <typename T>
void Adagrad(const Update<T>& update) {
  T* weights = update.variables[0];
  T* squares = update.variables[1];
  const T* gradient = update.gradient;
  const T rate = update.scalars[0];
  const T epsilon = update.scalars[1];
  if (update.option) {
    ForEachWeight(update, [=](int64_t i) { squares[i] += gradient[i] * gradient[i]; });
  }
  ForEachWeight(update, [=](int64_t i) {
    weights[i] -= gradient[i] * rate / (std::sqrt(squares[i]) + epsilon);
  });
}

template <typename T>
void Adam(const Update<T>& update) {
  T* weights = update.variables[0];
  T* mean = update.variables[1];
  T* square = update.variables[2];
  const T* gradient = update.gradient;
  const T rate = update.scalars[2] * std::sqrt(1 - update.scalars[1]) / (1 - update.scalars[0]);
  const T beta1 = update.scalars[3];
  const T beta2 = update.scalars[4];
  const T epsilon = update.scalars[5];
  const auto step = [&](auto direction) {
    ForEachWeight(update, [=](int64_t i) {
      const T g = gradient[i];
      const T m = mean[i] += (g - mean[i]) * (1 - beta1);
      const T v = square[i] += (g * g - square[i]) * (1 - beta2);
      weights[i] -= direction(g, m) * rate / (std::sqrt(v) + epsilon);
    });
  };
  if (update.option) return step([=](T g, T m) { return g * (1 - beta1) + m * beta1; });
  step([](T, T m) { return m; });
}

}  // namespace

template <typename T>
const SimdLoops<T>& Loops() {
  static constexpr SimdLoops<T> kLoops = {Multiply<T>,      Map<T, kExp>, Map<T, kTanh>,
                                          Map<T, kSigmoid>, Descent<T>,   Momentum<T>,
                                          Adagrad<T>,       Adam<T>};
  return kLoops;
}

template const SimdLoops<float>& Loops();
template const SimdLoops<double>& Loops();

}  // namespace headrace::ops::HEADRACE_SIMD_TARGET
