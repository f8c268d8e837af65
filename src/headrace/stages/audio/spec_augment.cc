// spec_augment: hides random bands of frequencies and of time in a spectrogram.
#include <algorithm>

#include "headrace/media/audio_masks.h"
#include "headrace/stages/audio/arguments.h"

namespace headrace {
namespace {

class SpecAugmentOp final : public FieldOp {
 public:
  explicit SpecAugmentOp(v1::SpecAugment settings) : settings_(std::move(settings)) {}

  StatusOr<FieldResult> Apply(const Element& value, const FieldCall& call) const override {
    HR_ASSIGN_OR_RETURN(const Tensor input,
                        FloatArrayIn(value, 2, "a spectrogram, as floats of two axes", call));
    HR_ASSIGN_OR_RETURN(Buffer values, call.allocator.Allocate(input.data().size()));
    CopyBytes(input.data().view(), values.data());
    const bool time_first = settings_.time_first();
    const Spectrogram spectrogram{FloatsOf(values), input.shape()[time_first ? 1 : 0],
                                  input.shape()[time_first ? 0 : 1], time_first};
    HR_ASSIGN_OR_RETURN(const int64_t frames, RealFrames(spectrogram, call.sample.value));
    if (Random random(call.keys[0]); random.Uniform() < settings_.probability()) {
      MaskSpectrogram(spectrogram, frames, MasksFor(frames), random);
    }
    return FieldResult{Element(Tensor(DType::kFloat32, input.shape(), std::move(values)))};
  }

 private:
  StatusOr<int64_t> RealFrames(const Spectrogram& spectrogram, Element& sample) const {
    const std::optional<Key> field = FieldOf(settings_.frames());
    if (!field) return FramesBeforePadding(spectrogram);
    HR_ASSIGN_OR_RETURN(const double frames,
                        NumberInField(sample, *field, static_cast<double>(spectrogram.frames)));
    return static_cast<int64_t>(frames);
  }

  SpectrogramMasks MasksFor(int64_t frames) const {
    auto width = static_cast<int64_t>(settings_.time_share() * static_cast<double>(frames));
    if (settings_.has_time_width()) width = std::min(width, settings_.time_width());
    SpectrogramMasks masks{{settings_.freq_masks(), settings_.freq_width()},
                           {settings_.time_masks(), width}};
    if (settings_.has_fill()) masks.fill = static_cast<float>(settings_.fill());
    return masks;
  }

  v1::SpecAugment settings_;
};

Status CheckSpecAugment(const v1::Stage& stage) {
  constexpr int64_t kMasksMax = 1000;
  const v1::SpecAugment& settings = stage.spec_augment();
  HR_RETURN_IF_ERROR(CheckRange("freq_masks", settings.freq_masks(), 0, kMasksMax));
  HR_RETURN_IF_ERROR(CheckRange("freq_width", settings.freq_width(), 0));
  HR_RETURN_IF_ERROR(CheckRange("time_masks", settings.time_masks(), 0, kMasksMax));
  HR_RETURN_IF_ERROR(CheckRange("time_width", settings.time_width(), 0));
  HR_RETURN_IF_ERROR(CheckFraction("time_share", settings.time_share()));
  HR_RETURN_IF_ERROR(CheckRange("fill", settings.fill(), -1e30, 1e30));
  return CheckFraction("p", settings.probability());
}

StatusOr<std::unique_ptr<Transform>> MakeSpecAugment(StageSetup& setup) {
  const v1::SpecAugment& settings = setup.stage.spec_augment();
  return ApplyToField(std::make_unique<SpecAugmentOp>(settings), FieldOf(settings.field()),
                      FieldOf(settings.into()), setup);
}

const bool kSpecAugmentRegistered = RegisterStage(
    v1::Stage::kSpecAugment, OneToOneKind("spec_augment", CheckSpecAugment, MakeSpecAugment));

}  // namespace
}  // namespace headrace
