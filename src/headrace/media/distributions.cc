#include "headrace/media/distributions.h"

#include <cmath>
#include <numbers>

namespace headrace {
namespace {

double DrawLogOfUniform(Random& random) { return std::log(1 - random.Uniform()); }

// Box and Muller's method.
double DrawStandardNormal(Random& random) {
  const double radius = std::sqrt(-2 * DrawLogOfUniform(random));
  return radius * std::cos(random.Uniform(0, 2 * std::numbers::pi));
}

// Marsaglia and Tsang's method, for a shape of at least 1. It accepts 95% of its attempts or more.
double DrawGamma(double shape, Random& random) {
  const double d = shape - 1.0 / 3;
  while (true) {
    const double x = DrawStandardNormal(random);
    const double root = 1 + x / std::sqrt(9 * d);
    const double v = root * root * root;
    if (v > 0 && DrawLogOfUniform(random) < x * x / 2 + d * (1 - v + std::log(v))) return d * v;
  }
}

}  // namespace

// It is a / (a + b) for two draws from Gamma(alpha), each of which is Gamma(alpha + 1) times
// Uniform ^ (1 / alpha). That power can be too small for a double, so its logarithm is used.
float DrawSymmetricBeta(double alpha, Random& random) {
  const double a = DrawGamma(alpha + 1, random);
  const double b = DrawGamma(alpha + 1, random);
  const double log_a = DrawLogOfUniform(random);
  const double log_b = DrawLogOfUniform(random);
  return static_cast<float>(a / (a + b * std::exp((log_b - log_a) / alpha)));
}

const std::array<float, 1 << kNormalQuantileBits>& NormalQuantiles() {
  static const auto kQuantiles = [] {
    std::array<float, 1 << kNormalQuantileBits> quantiles{};
    const size_t half = quantiles.size() / 2;
    double x = 0;
    for (size_t i = 0; i < half; ++i) {
      // Newton's method, from the quantile before, for erf(x) = share.
      const double share = (static_cast<double>(i) + 0.5) / static_cast<double>(half);
      for (int step = 0; step < 7; ++step) {
        x -= (std::erf(x) - share) * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
      }
      quantiles[half + i] = static_cast<float>(x * std::numbers::sqrt2);
      quantiles[half - 1 - i] = -quantiles[half + i];
    }
    return quantiles;
  }();
  return kQuantiles;
}

}  // namespace headrace
