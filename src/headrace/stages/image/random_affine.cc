// random_affine: a random turn, shift, scale and shear, drawn as torchvision draws them.
#include <cmath>

#include "headrace/stages/image/augmentation.h"

namespace headrace {
namespace {

class RandomAffineOp final : public PixelOp {
 public:
  RandomAffineOp(v1::ImageStage::RandomAffine settings, Warper warper)
      : settings_(std::move(settings)), warper_(std::move(warper)) {}

  const char* name() const override { return "random_affine"; }

  Status Apply(MutableImage& image, Random& random) const override {
    HR_RETURN_IF_ERROR(warper_.CheckFits(image.size()));
    if (random.Uniform() < settings_.probability()) {
      warper_.Warp(image, WarpFor(DrawMotion(image.size(), random)), random);
    }
    return {};
  }

 private:
  Motion DrawMotion(const ImageSize& size, Random& random) const {
    const auto within = [&](const auto& range) {
      return random.Uniform(range.low(), range.high());
    };
    const auto shift = [&](double reach) { return std::round(random.Uniform(-reach, reach)); };
    const bool centered = settings_.center().empty();
    return {.center_x = centered ? size.width / 2.0 : settings_.center(0),
            .center_y = centered ? size.height / 2.0 : settings_.center(1),
            .angle = within(settings_.degrees()),
            .scale = within(settings_.scale()),
            .shear_x = within(settings_.shear_x()),
            .shear_y = within(settings_.shear_y()),
            .shift_x = shift(settings_.translate_x() * size.width),
            .shift_y = shift(settings_.translate_y() * size.height)};
  }

  v1::ImageStage::RandomAffine settings_;
  Warper warper_;
};

StatusOr<PixelOpPtr> MakeRandomAffine(const v1::ImageStage& stage) {
  const v1::ImageStage::RandomAffine& settings = stage.random_affine();
  HR_RETURN_IF_ERROR(CheckBounds("degrees", settings.degrees(), -36000, 36000));
  HR_RETURN_IF_ERROR(CheckFraction("translate", settings.translate_x()));
  HR_RETURN_IF_ERROR(CheckFraction("translate", settings.translate_y()));
  HR_RETURN_IF_ERROR(CheckBounds("scale", settings.scale(), 0.001, 1000));
  HR_RETURN_IF_ERROR(CheckBounds("shear", settings.shear_x(), -90, 90));
  HR_RETURN_IF_ERROR(CheckBounds("shear", settings.shear_y(), -90, 90));
  if (!settings.center().empty() && settings.center_size() != 2) {
    return InvalidArgument("center must be a pair");
  }
  HR_RETURN_IF_ERROR(CheckFraction("p", settings.probability()));
  HR_ASSIGN_OR_RETURN(Warper warper, Warper::Make(settings.sampling()));
  return std::make_shared<RandomAffineOp>(settings, std::move(warper));
}

const bool kRandomAffineRegistered =
    RegisterPixelStage<MakeRandomAffine>(v1::ImageStage::kRandomAffine, "random_affine");

}  // namespace
}  // namespace headrace
