#include "headrace/media/distributions.h"

#include <cmath>
#include <numbers>

#include <gtest/gtest.h>

namespace headrace {
namespace {

TEST(Distributions, BetaHasItsMomentsForAnyAlpha) {
  constexpr int kDraws = 40'000;
  for (const double alpha : {1e-320, 1e-3, 0.2, 0.8, 1.0, 8.0, 1e6}) {
    SCOPED_TRACE(alpha);
    double first = 0;
    double second = 0;
    double fourth = 0;
    for (int key = 0; key < kDraws; ++key) {
      Random random(MixKey(key, 0));
      const double x = 2.0 * DrawSymmetricBeta(alpha, random) - 1;
      ASSERT_LE(std::abs(x), 1);
      first += x / kDraws;
      second += x * x / kDraws;
      fourth += x * x * x * x / kDraws;
    }
    const double variance = 1 / (2 * alpha + 1);
    EXPECT_NEAR(first / std::sqrt(variance), 0, 0.02);
    EXPECT_NEAR(second / variance, 1, 0.02);
    EXPECT_NEAR(fourth / (3 * variance / (2 * alpha + 3)), 1, 0.05);
  }
}

TEST(Distributions, TheNormalQuantilesAreEvenlySpacedInProbability) {
  double below = -0.5;
  for (const float quantile : NormalQuantiles()) {
    const double share = std::erfc(-quantile / std::numbers::sqrt2) / 2;
    ASSERT_NEAR(share * (1 << kNormalQuantileBits), ++below, 1e-3);
  }
}

}  // namespace
}  // namespace headrace
