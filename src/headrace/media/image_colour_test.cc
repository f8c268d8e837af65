#include "headrace/media/image_colour.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>

#include <gtest/gtest.h>

#include "headrace/media/image_blur.h"
#include "headrace/media/image_testing.h"
#include "headrace/media/pixel_op_testing.h"

namespace headrace {
namespace {

TestImage ColourNoise(int seed) {
  Random random(seed);
  return Noise({Between(random, 1, 9), Between(random, 1, 40), seed % 3 == 0 ? 1 : 3}, random);
}

// Of the pixel that has the value `i`.
int GrayAt(const TestImage& image, size_t i) {
  if (image.size.channels == 1) return image.bytes[i];
  const uint8_t* pixel = &image.bytes[i / 3 * 3];
  return (19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 32768) >> 16;
}

TEST(Colour, AFactorScalesTheDistanceFromBlackOrGray) {
  int seed = 0;
  for (const float factor : {0.F, 0.01F, 0.5F, 0.73F, 1.F, 1.49999F, 1.9F, 129.F, 1000.F, -0.8F}) {
    SCOPED_TRACE(factor);
    const TestImage source = ColourNoise(++seed);
    double sum = 0;
    for (size_t i = 0; i < source.bytes.size(); ++i) sum += GrayAt(source, i);
    const double mean = std::round(sum / static_cast<double>(source.bytes.size()));
    for (const auto adjust : {AdjustBrightness, AdjustContrast, AdjustSaturation}) {
      const TestImage result = Changed(source, [&](auto& image) { adjust(image, factor); });
      for (size_t i = 0; i < source.bytes.size(); ++i) {
        double base = adjust == AdjustContrast ? mean : 0;
        if (adjust == AdjustSaturation) base = GrayAt(source, i);
        const double exact = std::clamp(base + factor * (source.bytes[i] - base), 0.0, 255.0);
        ASSERT_NEAR(result.bytes[i], exact - 0.5, 0.505);
      }
    }
  }
}

TEST(Colour, AThirdOfATurnMovesEachChannelToTheNext) {
  const TestImage source = ColourNoise(1);
  for (const int thirds : {-1, 0, 1}) {
    const float turn = static_cast<float>(thirds) / 3;
    const TestImage result = Changed(source, [&](auto& image) { AdjustHue(image, turn); });
    for (size_t i = 0; i < source.bytes.size(); ++i) {
      ASSERT_EQ(result.bytes[i / 3 * 3 + (i + 3 + thirds) % 3], source.bytes[i]);
    }
  }
  EXPECT_NE(Changed(source, [](auto& image) { AdjustHue(image, 0.07F); }), source);
}

TEST(Colour, GrayHasPillowsWeightsInEitherNumberOfChannels) {
  for (int seed = 0; seed < 12; ++seed) {
    const TestImage source = ColourNoise(seed);
    const int channels = seed % 2 == 0 ? 1 : 3;
    const TestImage gray = Changed(source, [&](auto& image) { ConvertToGray(image, channels); });
    ASSERT_EQ(gray.size, ImageSize(source.size.height, source.size.width, channels));
    for (size_t i = 0; i < gray.bytes.size(); ++i) {
      ASSERT_EQ(gray.bytes[i], GrayAt(source, i / channels * source.size.channels));
    }
  }
}

TEST(Colour, SolarizeInvertsFromTheThresholdUp) {
  TestImage ramp{{1, 257, 1}, {}};
  for (int i = 0; i < ramp.size.width; ++i) ramp.bytes.push_back(i);
  for (const double threshold : {-1.0, 0.0, 127.5, 128.0, 255.0, 255.5}) {
    const TestImage result = Changed(ramp, [&](auto& image) { Solarize(image, threshold); });
    for (size_t i = 0; i < ramp.bytes.size(); ++i) {
      ASSERT_EQ(result.bytes[i], ramp.bytes[i] < threshold ? ramp.bytes[i] : 255 - ramp.bytes[i]);
    }
  }
}

TEST(Colour, LevelsAreLookedUpInTheirChannelsTable) {
  std::array<LevelTable, 3> tables{};
  Random random(0);
  for (LevelTable& table : tables) std::ranges::generate(table, [&] { return random.Next(); });
  for (int seed = 0; seed < 6; ++seed) {
    const TestImage source = ColourNoise(seed);
    const auto used = std::span(tables).first(seed % 2 == 0 ? 1 : source.size.channels);
    const TestImage result = Changed(source, [&](auto& image) { MapLevels(image, used); });
    for (size_t i = 0; i < source.bytes.size(); ++i) {
      ASSERT_EQ(result.bytes[i], used[i % used.size()][source.bytes[i]]);
    }
  }
}

// The exact blur along one axis, on which neighbouring pixels are `step` values apart.
std::vector<double> BlurAxis(const std::vector<double>& values, int step, int side, double sigma,
                             int radius) {
  std::vector<double> result(values.size());
  for (int i = 0; i < std::ssize(values); ++i) {
    const int place = i / step % side;
    double total = 0;
    for (int offset = -radius; offset <= radius; ++offset) {
      int other = side == 1 ? 0 : std::abs(place + offset);
      while (other >= side) other = std::abs(2 * (side - 1) - other);
      const double weight = std::exp(-offset * offset / (2 * sigma * sigma));
      result[i] += weight * values[i + (other - place) * step];
      total += weight;
    }
    result[i] /= total;
  }
  return result;
}

TEST(Blur, EveryTargetRoundsTheExactResultAlsoWhereTheKernelIsLargerThanTheImage) {
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const auto [height, width, channels] =
        ImageSize{Between(random, 1, 20), Between(random, 1, 30), 1 + seed % 4};
    TestImage source = Noise({height, width, channels}, random);
    if (seed % 7 == 0) std::ranges::fill(source.bytes, 255);
    const double sigma = seed < 2 ? 200 : std::exp(random.Uniform(-3, 2));
    const int radius_x = seed < 2 ? kBlurRadiusMax : Between(random, 0, 12);
    const int radius_y = Between(random, 0, 12);
    const TestImage result =
        Changed(source, [&](auto& image) { GaussianBlur(image, sigma, radius_x, radius_y); });
    std::vector<double> exact(source.bytes.begin(), source.bytes.end());
    exact = BlurAxis(exact, channels, width, sigma, radius_x);
    exact = BlurAxis(exact, channels * width, height, sigma, radius_y);
    for (size_t i = 0; i < exact.size(); ++i) {
      ASSERT_NEAR(result.bytes[i], exact[i], seed < 2 ? 0.7 : 0.53);
    }
  }
}

}  // namespace
}  // namespace headrace
