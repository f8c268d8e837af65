#include "headrace/media/image_tone.h"

#include <algorithm>

#include <gtest/gtest.h>

#include "headrace/media/pixel_op_testing.h"

namespace headrace {
namespace {

// Levels from 40 to 167, in images whose rows are and are not multiples of a vector.
std::vector<TestImage> DullImages() {
  std::vector<TestImage> images;
  Random random(0);
  for (const ImageSize size : {ImageSize{1, 2, 1}, {3, 3, 3}, {7, 32, 1}, {9, 43, 3}}) {
    for (uint8_t& level : images.emplace_back(Noise(size, random)).bytes) level = 40 + level / 2;
  }
  return images;
}

TEST(ImageTone, PosterizeAndSolarizeAddChangeEachLevel) {
  for (const TestImage& source : DullImages()) {
    const TestImage coarse = Changed(source, [](MutableImage& image) { Posterize(image, 3); });
    const TestImage lifted = Changed(source, [](MutableImage& image) { SolarizeAdd(image, 128); });
    for (size_t i = 0; i < source.bytes.size(); ++i) {
      EXPECT_EQ(coarse.bytes[i], source.bytes[i] / 32 * 32);
      EXPECT_EQ(lifted.bytes[i], source.bytes[i] | 128);
    }
  }
}

TEST(ImageTone, AutoContrastStretchesEachChannelByItself) {
  for (TestImage source : DullImages()) {
    source.bytes.back() = 210;
    const TestImage result = Changed(source, AutoContrast);
    const size_t channels = source.size.channels;
    std::vector<int> least(channels, 255);
    std::vector<int> most(channels, 0);
    for (size_t i = 0; i < source.bytes.size(); ++i) {
      least[i % channels] = std::min<int>(least[i % channels], source.bytes[i]);
      most[i % channels] = std::max<int>(most[i % channels], source.bytes[i]);
    }
    for (size_t i = 0; i < source.bytes.size(); ++i) {
      const size_t c = i % channels;
      EXPECT_EQ(result.bytes[i], (source.bytes[i] - least[c]) * 255 / (most[c] - least[c]));
    }
  }
}

TEST(ImageTone, SharpnessScalesTheDistanceFromTheMeanAndKeepsTheBorder) {
  Random random(0);
  const TestImage source = Noise({5, 23, 3}, random);
  const int row = 23 * 3;
  for (const double factor : {0.0, 0.75, 1.5, 100.0}) {
    const TestImage result =
        Changed(source, [&](MutableImage& image) { AdjustSharpness(image, factor); });
    for (int i = 0; i < 5 * row; ++i) {
      int expected = source.bytes[i];
      if (i >= row && i < 4 * row && i % row >= 3 && i % row < row - 3) {
        int sum = 4 * source.bytes[i];
        for (int n = 0; n < 9; ++n) sum += source.bytes[i + (n / 3 - 1) * row + (n % 3 - 1) * 3];
        const int mean = (sum + 6) / 13;
        expected = std::clamp(static_cast<int>(mean + factor * (expected - mean)), 0, 255);
      }
      ASSERT_EQ(result.bytes[i], expected) << "factor " << factor << ", byte " << i;
    }
  }
}

TEST(ImageTone, BlurByBoxesSpreadsAnEdgeWithTheVarianceAskedFor) {
  TestImage edge{{2, 40, 1}, std::vector<uint8_t>(80)};
  for (int i = 0; i < 80; ++i) edge.bytes[i] = i % 40 < 20 ? 0 : 255;
  for (const double sigma : {0.5, 1.0, 2.0}) {
    const TestImage result = Changed(edge, [&](MutableImage& image) { BlurByBoxes(image, sigma); });
    double variance = 0;
    for (int x = 1; x < 40; ++x) {
      variance += (result.bytes[x] - result.bytes[x - 1]) / 255.0 * (x - 20) * (x - 20);
    }
    EXPECT_NEAR(variance, sigma * sigma, 0.1 * sigma * sigma);
  }
}

}  // namespace
}  // namespace headrace
