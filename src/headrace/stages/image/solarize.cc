// solarize: inverts the levels from a threshold up.
#include "headrace/media/image_colour.h"
#include "headrace/stages/image/fusion.h"

namespace headrace {
namespace {

class SolarizeOp final : public PixelOp {
 public:
  explicit SolarizeOp(v1::ImageStage::Solarize settings) : settings_(std::move(settings)) {}

  const char* name() const override { return "solarize"; }

  Status Apply(MutableImage& image, Random& random) const override {
    HR_RETURN_IF_ERROR(CheckGrayOrRgb(image.size()));
    if (random.Uniform() < settings_.probability()) Solarize(image, settings_.threshold());
    return {};
  }

 private:
  v1::ImageStage::Solarize settings_;
};

Status CheckSolarize(const v1::Stage& stage) {
  const double threshold = stage.image().solarize().threshold();
  // Such a threshold was meant for values from 0 to 1, and would invert all but black.
  if (threshold > 0 && threshold < 1) {
    return InvalidArgument("threshold is a level from 0 to 256, so for the share ", threshold,
                           " pass ", 255 * threshold);
  }
  HR_RETURN_IF_ERROR(CheckRange("threshold", threshold, 0, 256));
  return CheckFraction("p", stage.image().solarize().probability());
}

void AppendSolarize(const v1::ImageStage& stage, FusedStages& stages) {
  stages.program.ops.emplace_back(std::make_shared<SolarizeOp>(stage.solarize()));
}

const bool kSolarizeRegistered =
    RegisterImageStage(v1::ImageStage::kSolarize, {"solarize", CheckSolarize, AppendSolarize});

}  // namespace
}  // namespace headrace
