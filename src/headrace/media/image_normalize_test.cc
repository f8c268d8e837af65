#include <cstring>
#include <optional>

#include <gtest/gtest.h>

#include "headrace/media/image_normalize.h"
#include "headrace/media/image_testing.h"
#include "headrace/media/image_values.h"

namespace headrace {
namespace {

TEST(Normalize, EveryTargetFollowsTheFormulaInBothLayouts) {
  for (int seed = 0; seed < 96; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const int channels = 1 + seed % 4;
    const TestImage source =
        Noise({Between(random, 1, 9), Between(random, 1, 40), channels}, random);
    Normalize normalize{{0.485F, 0.456F, -0.4F, 0}, {0.229F, 0.5F, 1, 2}, seed / 4 % 2 == 0};
    normalize.mean.resize(seed % 3 == 0 ? 1 : channels);
    normalize.deviation.resize(seed % 5 == 0 ? 1 : channels);
    ImageProgram program{.ops = RandomOps(random, 2, 30)};
    const TestImage image = RunProgram(program, source.input()).value();

    program.normalize = normalize;
    std::optional<TestImage> first;
    ForEachSimdTarget([&] {
      const TestImage result = RunProgram(program, source.input()).value();
      if (!first) first = result;
      EXPECT_EQ(result, *first);
    });
    ASSERT_EQ(first->size, image.size);
    const size_t pixels = image.bytes.size() / channels;
    for (size_t i = 0; i < image.bytes.size(); ++i) {
      const size_t c = i % channels;
      const size_t place = normalize.channels_first ? c * pixels + i / channels : i;
      float value = 0;
      std::memcpy(&value, &first->bytes[place * sizeof(value)], sizeof(value));
      const double centred = image.bytes[i] / 255.0 - normalize.mean[c % normalize.mean.size()];
      ASSERT_NEAR(value, centred / normalize.deviation[c % normalize.deviation.size()], 1e-6);
    }
  }
}

TEST(Normalize, SixteenBitsAreTheRoundedFloatsOnEveryTarget) {
  for (int seed = 0; seed < 16; ++seed) {
    Random random(seed);
    const TestImage source = Noise({3, Between(random, 2, 80), 1 + seed % 4}, random);
    const ImageView view = ImageView::Packed(source.bytes.data(), source.size)
                               .Crop({{0, 3}, {0, source.size.width - seed % 3 % 2}});
    Normalize normalize{{0.485F}, {0.229F}, seed / 4 % 2 == 0};
    std::vector<float> floats(PackedBytes(view.size));
    NormalizeImage(view, normalize, floats.data());
    normalize.dtype = seed < 8 ? DType::kFloat16 : DType::kBfloat16;
    const std::string expected = ConvertValues(floats, normalize.dtype);
    ForEachSimdTarget([&] {
      std::string result(expected.size(), '\0');
      NormalizeImage(view, normalize, result.data());
      EXPECT_EQ(result, expected) << seed;
    });
  }
}

TEST(Normalize, RefusesAnImageWithOtherChannels) {
  const TestImage gray{{1, 1, 1}, {9}};
  const auto result = RunProgram({.normalize = Normalize{{0, 0, 0}, {1}}}, gray.input());
  EXPECT_EQ(result.status().code(), StatusCode::kDataLoss);
}

}  // namespace
}  // namespace headrace
