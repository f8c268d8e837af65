// Distributions for augmentation. Their values are float32, which hides the last bits in which
// mathematics libraries differ.
#pragma once

#include <array>

#include "headrace/base/random.h"

namespace headrace {

// From Beta(alpha, alpha), for a positive `alpha`.
float DrawSymmetricBeta(double alpha, Random& random);

inline constexpr int kNormalQuantileBits = 12;
// The medians of equally likely parts of the standard normal distribution, rising from -3.67 to
// 3.67. So many random bits pick one, which is the fast way to draw noise.
const std::array<float, 1 << kNormalQuantileBits>& NormalQuantiles();

}  // namespace headrace
