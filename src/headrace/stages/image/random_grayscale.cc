// random_grayscale: Pillow's gray, in as many channels as the image has or as are asked for.
#include "headrace/media/image_colour.h"
#include "headrace/stages/image/fusion.h"

namespace headrace {
namespace {

class RandomGrayscaleOp final : public PixelOp {
 public:
  explicit RandomGrayscaleOp(const v1::ImageStage::RandomGrayscale& settings)
      : probability_(settings.probability()), channels_(static_cast<int>(settings.channels())) {}

  Status Apply(MutableImage& image, Random& random) const override {
    HR_RETURN_IF_ERROR(CheckGrayOrRgb(image.size()));
    if (random.Uniform() >= probability_) return {};
    ConvertToGray(image, channels_ == 0 ? image.size().channels : channels_);
    return {};
  }

  const char* name() const override { return "random_grayscale"; }

 private:
  double probability_;
  int channels_;  // Zero: as many as the image has.
};

Status CheckRandomGrayscale(const v1::Stage& stage) {
  const v1::ImageStage::RandomGrayscale& settings = stage.image().random_grayscale();
  HR_RETURN_IF_ERROR(CheckFraction("p", settings.probability()));
  if (!settings.has_channels()) return {};
  if (settings.channels() != 1 && settings.channels() != 3) {
    return InvalidArgument("channels must be 1 or 3, not ", settings.channels());
  }
  if (settings.probability() == 1) return {};
  return InvalidArgument("channels= needs p=1, so that all images get one shape");
}

void AppendRandomGrayscale(const v1::ImageStage& stage, FusedStages& stages) {
  stages.program.ops.emplace_back(std::make_shared<RandomGrayscaleOp>(stage.random_grayscale()));
}

const bool kRandomGrayscaleRegistered =
    RegisterImageStage(v1::ImageStage::kRandomGrayscale,
                       {"random_grayscale", CheckRandomGrayscale, AppendRandomGrayscale});

}  // namespace
}  // namespace headrace
