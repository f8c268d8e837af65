// color_jitter: random brightness, contrast, saturation and hue, in a random order. The arithmetic
// is that of torchvision on uint8 tensors, which rounds down after each adjustment.
#include <algorithm>
#include <array>
#include <span>

#include "headrace/stages/image/fusion.h"

namespace headrace {
namespace {

using Jitter = v1::ImageStage::ColorJitter;

// One channel of four pixels, which the compiler keeps in a SIMD register.
constexpr size_t kPixelsPerVector = 4;
using Levels = float __attribute__((vector_size(4 * kPixelsPerVector)));
using WholeLevels = int32_t __attribute__((vector_size(4 * kPixelsPerVector)));
using Rgb = std::array<Levels, 3>;

Levels Lesser(Levels a, Levels b) { return a < b ? a : b; }
Levels Greater(Levels a, Levels b) { return a > b ? a : b; }
Levels Clamp(Levels x, float high) { return Lesser(Greater(x, Levels{}), Levels{} + high); }
Levels Truncate(Levels x) {
  return __builtin_convertvector(__builtin_convertvector(x, WholeLevels), Levels);
}
Levels Gray(const Rgb& rgb) {
  return Truncate(0.2989F * rgb[0] + 0.587F * rgb[1] + 0.114F * rgb[2]);
}

// Turns the hue by `turn`, of a whole circle, and keeps each pixel's least and greatest level.
Rgb TurnHue(const Rgb& rgb, float turn) {
  const auto [r, g, b] = rgb;
  const Levels most = Greater(r, Greater(g, b));
  const Levels chroma = most - Lesser(r, Lesser(g, b));
  const Levels scaled = most == r ? g - b : most == g ? b - r + 2 * chroma : r - g + 4 * chroma;
  const Levels sixths = scaled / Greater(chroma, Levels{} + 1) + 6 * (turn + 1);
  const auto channel = [&](float offset) {
    const Levels angle = sixths + offset - 6 * Truncate((sixths + offset) / 6);
    return Truncate((most - chroma * Clamp(Lesser(angle, 4 - angle), 1)) * (255.999F / 255));
  };
  return {channel(5), channel(3), channel(1)};
}

// Replaces the pixels of an RGB image, a vector at a time, with what `visit` returns for them.
template <typename Visit>
void ForEachVector(std::span<uint8_t> image, Visit visit) {
  for (size_t first = 0; first < image.size(); first += 3 * kPixelsPerVector) {
    std::array<uint8_t, 3 * kPixelsPerVector> bytes{};
    const size_t size = std::min(bytes.size(), image.size() - first);
    uint8_t* pixels = size == bytes.size() ? &image[first] : bytes.data();
    if (pixels == bytes.data()) std::copy_n(&image[first], size, pixels);
    const auto load = [&](size_t c) {
      return __builtin_convertvector(
          (WholeLevels{pixels[c], pixels[3 + c], pixels[6 + c], pixels[9 + c]}), Levels);
    };
    const Rgb result = visit(Rgb{load(0), load(1), load(2)});
    for (size_t c = 0; c < 3; ++c) {
      const auto whole = __builtin_convertvector(result[c], WholeLevels);
      for (size_t i = 0; i < kPixelsPerVector; ++i) pixels[3 * i + c] = whole[i];
    }
    if (pixels == bytes.data()) std::copy_n(pixels, size, &image[first]);
  }
}

// Moves each level towards `other`, or away from it if `factor` is above 1.
void BlendWithLevel(std::span<uint8_t> image, float factor, float other) {
  std::array<uint8_t, 256> table{};
  for (size_t i = 0; i < table.size(); ++i) {
    table[i] = static_cast<uint8_t>(
        std::clamp(factor * static_cast<float>(i) + (1 - factor) * other, 0.0F, 255.0F));
  }
  for (uint8_t& level : image) level = table[level];
}

float MeanGray(std::span<const uint8_t> image, int channels) {
  uint64_t sum = 0;
  for (size_t i = 0; i < image.size(); i += channels) {
    sum += channels == 1 ? image[i]
                         : (2989 * image[i] + 5870 * image[i + 1] + 1140 * image[i + 2]) / 10000;
  }
  return static_cast<float>(static_cast<double>(sum * channels) /
                            static_cast<double>(image.size()));
}

void Saturate(std::span<uint8_t> image, float factor) {
  ForEachVector(image, [&](Rgb rgb) {
    const Levels gray = (1 - factor) * Gray(rgb);
    for (Levels& levels : rgb) levels = Clamp(factor * levels + gray, 255);
    return rgb;
  });
}

class ColorJitterOp final : public PixelOp {
 public:
  explicit ColorJitterOp(Jitter jitter) : jitter_(std::move(jitter)) {}

  const char* name() const override { return "color_jitter"; }

  Status Apply(MutableImage& image, Random& random) const override {
    const int channels = image.size().channels;
    HR_RETURN_IF_ERROR(CheckGrayOrRgb(image.size()));
    if (random.Uniform() < jitter_.probability()) Adjust(image.pixels(), channels, random);
    return {};
  }

 private:
  void Adjust(std::span<uint8_t> image, int channels, Random& random) const {
    enum Adjustment { kBrightness, kContrast, kSaturation, kHue };
    const std::array ranges = {&jitter_.brightness(), &jitter_.contrast(), &jitter_.saturation(),
                               &jitter_.hue()};
    std::array order = {kBrightness, kContrast, kSaturation, kHue};
    for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random.Below(i)]);
    for (const Adjustment adjustment : order) {
      const auto x =
          static_cast<float>(random.Uniform(ranges[adjustment]->low(), ranges[adjustment]->high()));
      if (x == (adjustment == kHue ? 0.0F : 1.0F)) continue;
      if (adjustment == kBrightness) BlendWithLevel(image, x, 0);
      if (adjustment == kContrast) BlendWithLevel(image, x, MeanGray(image, channels));
      if (channels == 1) continue;
      if (adjustment == kSaturation) Saturate(image, x);
      if (adjustment == kHue) ForEachVector(image, [&](const Rgb& rgb) { return TurnHue(rgb, x); });
    }
  }

  Jitter jitter_;
};

Status CheckColorJitter(const v1::Stage& stage) {
  constexpr double kFactorMax = 1000;
  const Jitter& jitter = stage.image().color_jitter();
  HR_RETURN_IF_ERROR(CheckBounds("brightness", jitter.brightness(), 0, kFactorMax));
  HR_RETURN_IF_ERROR(CheckBounds("contrast", jitter.contrast(), 0, kFactorMax));
  HR_RETURN_IF_ERROR(CheckBounds("saturation", jitter.saturation(), 0, kFactorMax));
  HR_RETURN_IF_ERROR(CheckBounds("hue", jitter.hue(), -0.5, 0.5));
  return CheckFraction("p", jitter.probability());
}

void AppendColorJitter(const v1::ImageStage& stage, FusedStages& stages) {
  stages.program.ops.emplace_back(std::make_shared<ColorJitterOp>(stage.color_jitter()));
}

const bool kColorJitterRegistered = RegisterImageStage(
    v1::ImageStage::kColorJitter, {"color_jitter", CheckColorJitter, AppendColorJitter});

}  // namespace
}  // namespace headrace
