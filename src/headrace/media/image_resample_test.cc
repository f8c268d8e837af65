#include <algorithm>
#include <cmath>
#include <optional>

#include <gtest/gtest.h>

#include "headrace/media/image_testing.h"

namespace headrace {
namespace {

double CurveAt(double t, Interpolation kind) {
  if (kind == Interpolation::kBilinear) return std::max(1 - t, 0.0);
  if (t < 1) return 1.5 * t * t * t - 2.5 * t * t + 1;
  return t < 2 ? -0.5 * t * t * t + 2.5 * t * t - 4 * t + 2 : 0;
}

// Resizes the middle axis of values[outer][from][inner] by the definition of the filter.
std::vector<double> ResizeAxis(const std::vector<double>& values, int from, int to, int inner,
                               Interpolation kind) {
  const int outer = static_cast<int>(values.size()) / from / inner;
  const double scale = static_cast<double>(from) / to;
  std::vector<double> result(static_cast<size_t>(outer) * to * inner);
  for (int i = 0; i < to; ++i) {
    std::vector<std::pair<int, double>> taps;
    double total = 0;
    for (int j = 0; j < from; ++j) {
      const double weight =
          CurveAt(std::abs(j + 0.5 - (i + 0.5) * scale) / std::max(scale, 1.0), kind);
      if (weight != 0) total += taps.emplace_back(j, weight).second;
    }
    for (int n = 0; n < outer * inner; ++n) {
      double sum = 0;
      for (const auto& [j, weight] : taps) {
        sum += weight * values[(n / inner * from + j) * inner + n % inner];
      }
      result[(n / inner * to + i) * inner + n % inner] = std::clamp(sum / total, 0.0, 255.0);
    }
  }
  return result;
}

void CheckResize(const TestImage& image, int height, int width, Interpolation kind) {
  const auto [from_height, from_width, channels] = image.size;
  const std::vector<double> exact = ResizeAxis(
      ResizeAxis({image.bytes.begin(), image.bytes.end()}, from_width, width, channels, kind),
      from_height, height, width * channels, kind);
  std::optional<TestImage> first;
  ForEachSimdTarget([&] {
    const TestImage result =
        RunProgram({.ops = {Resize{height, width, kind}}}, image.input()).value();
    if (!first) first = result;
    EXPECT_EQ(result, *first);
  });
  ASSERT_EQ(first->size, (ImageSize{height, width, channels}));
  const double error_max = kind == Interpolation::kBilinear ? 0.6 : 1.2;  // Bicubic rounds twice.
  for (size_t i = 0; i < exact.size(); ++i) ASSERT_NEAR(first->bytes[i], exact[i], error_max) << i;
}

void CheckResize(const TestImage& image, int height, int width) {
  CheckResize(image, height, width, Interpolation::kBilinear);
  CheckResize(image, height, width, Interpolation::kBicubic);
}

TEST(Resample, EveryTargetGivesTheSameRoundingOfTheExactResult) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const auto side = [&] { return Between(random, 1, random.Below(3) == 0 ? 6 : 50); };
    const TestImage image = Noise({side(), side(), 1 + seed % 4}, random);
    const int height = side();
    CheckResize(image, height, side());
  }
}

TEST(Resample, StaysAccurateAtExtremeScales) {
  Random random(1);
  CheckResize(Noise({2, 20001, 3}, random), 3, 2);
  CheckResize(Noise({9001, 17, 1}, random), 1, 5);
  CheckResize(Noise({1, 2, 4}, random), 2, 3001);
}

TEST(Resample, WhiteStaysWhite) {
  for (int from = 1; from < 140; ++from) {
    const TestImage white{{from, from, 1}, std::vector<uint8_t>(from * from, 255)};
    for (const int to : {1, 2, 3}) {
      EXPECT_EQ(RunProgram({.ops = {Resize{to, to}}}, white.input()).value().bytes,
                std::vector<uint8_t>(to * to, 255));
    }
  }
}

}  // namespace
}  // namespace headrace
