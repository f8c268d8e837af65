#include "headrace/media/image_warp.h"

#include <algorithm>
#include <cmath>

#include <gtest/gtest.h>

#include "headrace/media/pixel_op_testing.h"

namespace headrace {
namespace {

constexpr FillColour kTestFill = {1, 2, 3, 4};

// The weight of a pixel whose centre is `distance` from the point.
double WarpWeight(Interpolation interpolation, double distance) {
  const double d = std::abs(distance);
  if (interpolation == Interpolation::kNearest) return distance > -0.5 && distance <= 0.5 ? 1 : 0;
  if (interpolation == Interpolation::kBilinear) return std::max(0.0, 1 - d);
  return d < 1 ? (d - 2) * d * d + 1 : d < 2 ? ((5 - d) * d - 8) * d + 4 : 0;
}

double LevelAtPoint(const TestImage& image, Interpolation interpolation, double x, double y,
                    int c) {
  const auto [height, width, channels] = image.size;
  if (x < 0 || x >= width || y < 0 || y >= height) return kTestFill[c];
  double sum = 0;
  for (int row = static_cast<int>(y) - 2; row < y + 2; ++row) {
    for (int column = static_cast<int>(x) - 2; column < x + 2; ++column) {
      const int pixel = std::clamp(row, 0, height - 1) * width + std::clamp(column, 0, width - 1);
      sum += WarpWeight(interpolation, row + 0.5 - y) *
             WarpWeight(interpolation, column + 0.5 - x) * image.bytes[pixel * channels + c];
    }
  }
  return std::clamp(sum, 0.0, 255.0);
}

// Each kind of warp has a loop of its own.
Affine DrawTestWarp(Random& random, const ImageSize& size) {
  const auto near = [&](double reach) { return random.Uniform(-reach, reach); };
  const std::array<Affine, 6> warps = {
      Affine{.xy = near(1), .x0 = near(3)},
      Affine{.yx = near(1)},
      Affine{.y0 = near(size.height)},
      Affine{.x0 = near(3), .y0 = near(3)},
      Affine{.x0 = 2, .y0 = -1},
      WarpFor({size.width / 2.0, size.height / 2.0, near(180), 1 + near(0.7), near(40), near(40)})};
  return warps[random.Below(warps.size())];
}

TEST(WarpImage, TakesEachPixelFromWhereItsStepSays) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const ImageSize size{Between(random, 1, 9), Between(random, 1, 25), Between(random, 1, 4)};
    const TestImage source = Noise(size, random);
    const Affine warp = DrawTestWarp(random, size);
    const auto interpolation = static_cast<Interpolation>(seed % 3);
    std::vector<ImageStep> steps;
    const TestImage result = Changed(
        source, [&](MutableImage& image) { WarpImage(image, warp, interpolation, kTestFill); },
        &steps);
    ASSERT_EQ(result.size, size);
    ASSERT_EQ(steps.size(), 1);
    const Affine& taken = steps[0].warp;
    EXPECT_NEAR(taken.xy, warp.xy, 1e-5);
    EXPECT_NEAR(taken.y0, warp.y0, 1e-4);
    for (size_t i = 0; i < result.bytes.size(); ++i) {
      const auto [row, column] = std::div(static_cast<int>(i) / size.channels, size.width);
      const double x = taken.xx * (column + 0.5) + taken.xy * (row + 0.5) + taken.x0;
      const double y = taken.yx * (column + 0.5) + taken.yy * (row + 0.5) + taken.y0;
      const double exact = LevelAtPoint(source, interpolation, x, y, i % size.channels);
      ASSERT_NEAR(result.bytes[i] + 0.5, exact, interpolation == Interpolation::kNearest ? 0.5 : 1);
    }
  }
}

TEST(WarpImage, AWarpThatMovesNothingAddsNoStep) {
  Random random(1);
  const TestImage source = Noise({5, 7, 3}, random);
  std::vector<ImageStep> steps;
  const auto turn_fully = [](MutableImage& image) {
    WarpImage(image, WarpFor({3, 2, 360}), Interpolation::kBicubic, kTestFill);
  };
  EXPECT_EQ(Changed(source, turn_fully, &steps), source);
  EXPECT_TRUE(steps.empty());
}

TEST(WarpImage, AWarpBeyondAllBoundsLeavesTheFill) {
  Random random(1);
  const TestImage source = Noise({2, 3, 1}, random);
  for (const Affine& warp : {Affine{.x0 = 1e300}, Affine{.yx = -1e18}, Affine{.xx = NAN}}) {
    const TestImage result = Changed(source, [&](MutableImage& image) {
      WarpImage(image, warp, Interpolation::kBicubic, kTestFill);
    });
    EXPECT_EQ(result.bytes, std::vector<uint8_t>(6, kTestFill[0]));
  }
}

}  // namespace
}  // namespace headrace
