// color_jitter: random brightness, contrast, saturation and hue, in a random order.
#include <array>
#include <utility>

#include "headrace/media/image_colour.h"
#include "headrace/stages/image/fusion.h"

namespace headrace {
namespace {

using Jitter = v1::ImageStage::ColorJitter;

class ColorJitterOp final : public PixelOp {
 public:
  explicit ColorJitterOp(Jitter jitter) : jitter_(std::move(jitter)) {}

  const char* name() const override { return "color_jitter"; }

  Status Apply(MutableImage& image, Random& random) const override {
    HR_RETURN_IF_ERROR(CheckGrayOrRgb(image.size()));
    if (random.Uniform() < jitter_.probability()) Adjust(image, random);
    return {};
  }

 private:
  void Adjust(MutableImage& image, Random& random) const {
    enum Adjustment { kBrightness, kContrast, kSaturation, kHue };
    constexpr std::array kAdjust = {AdjustBrightness, AdjustContrast, AdjustSaturation, AdjustHue};
    const std::array ranges = {&jitter_.brightness(), &jitter_.contrast(), &jitter_.saturation(),
                               &jitter_.hue()};
    std::array order = {kBrightness, kContrast, kSaturation, kHue};
    for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random.Below(i)]);
    for (const Adjustment adjustment : order) {
      const auto x =
          static_cast<float>(random.Uniform(ranges[adjustment]->low(), ranges[adjustment]->high()));
      if (x == (adjustment == kHue ? 0.0F : 1.0F)) continue;
      kAdjust[adjustment](image, x);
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
