// gaussian_blur: torchvision's, with one random sigma for both axes.
#include <cmath>

#include "headrace/media/image_blur.h"
#include "headrace/stages/image/fusion.h"

namespace headrace {
namespace {

class GaussianBlurOp final : public PixelOp {
 public:
  explicit GaussianBlurOp(v1::ImageStage::GaussianBlur blur) : blur_(std::move(blur)) {}

  Status Apply(MutableImage& image, Random& random) const override {
    if (random.Uniform() >= blur_.probability()) return {};
    const double sigma = random.Uniform(blur_.sigma().low(), blur_.sigma().high());
    const auto radius = [&](int64_t side) {
      return blur_.has_kernel() ? static_cast<int>(side / 2)
                                : static_cast<int>(std::ceil(kBlurSigmas * sigma));
    };
    GaussianBlur(image, sigma, radius(blur_.kernel().width()), radius(blur_.kernel().height()));
    return {};
  }

  const char* name() const override { return "gaussian_blur"; }

 private:
  v1::ImageStage::GaussianBlur blur_;
};

Status CheckGaussianBlur(const v1::Stage& stage) {
  constexpr int kSigmaMax = kBlurRadiusMax / kBlurSigmas;
  const v1::ImageStage::GaussianBlur& blur = stage.image().gaussian_blur();
  if (blur.has_kernel()) {
    for (const int64_t side : {blur.kernel().width(), blur.kernel().height()}) {
      HR_RETURN_IF_ERROR(CheckRange("kernel_size", side, 1, 2 * kBlurRadiusMax + 1));
      if (side % 2 == 0) return InvalidArgument("kernel_size must be odd, not ", side);
    }
  }
  if (blur.sigma().low() <= 0) {
    return InvalidArgument("sigma must be positive, not ", blur.sigma().low());
  }
  HR_RETURN_IF_ERROR(CheckBounds("sigma", blur.sigma(), 0, kSigmaMax));
  return CheckFraction("p", blur.probability());
}

void AppendGaussianBlur(const v1::ImageStage& stage, FusedStages& stages) {
  stages.program.ops.emplace_back(std::make_shared<GaussianBlurOp>(stage.gaussian_blur()));
}

const bool kGaussianBlurRegistered = RegisterImageStage(
    v1::ImageStage::kGaussianBlur, {"gaussian_blur", CheckGaussianBlur, AppendGaussianBlur});

}  // namespace
}  // namespace headrace
