// trivial_augment: one operation and its magnitude, both drawn at random.
#include "headrace/stages/image/augmentation.h"

namespace headrace {
namespace {

class TrivialAugmentOp final : public PolicyOp {
 public:
  TrivialAugmentOp(int64_t bins, std::vector<Augmentation> ops, Warper warper)
      : PolicyOp(std::move(warper)), bins_(bins), ops_(std::move(ops)) {}

  const char* name() const override { return "trivial_augment"; }

 private:
  void ApplyPolicy(MutableImage& image, Random& random) const override {
    const Augmentation& op = ops_[random.Below(ops_.size())];
    Augment(op, static_cast<double>(random.Below(bins_)), image, random);
  }

  int64_t bins_;
  std::vector<Augmentation> ops_;
};

StatusOr<PixelOpPtr> MakeTrivialAugment(const v1::ImageStage& stage) {
  const v1::ImageStage::TrivialAugment& settings = stage.trivial_augment();
  HR_ASSIGN_OR_RETURN(const AugmentationSet set, TorchvisionAugmentations(settings.bins(), true));
  HR_ASSIGN_OR_RETURN(std::vector<Augmentation> ops, set.Choose(settings.ops()));
  HR_ASSIGN_OR_RETURN(Warper warper, Warper::Make(settings.sampling()));
  return std::make_shared<TrivialAugmentOp>(settings.bins(), std::move(ops), std::move(warper));
}

const bool kTrivialAugmentRegistered =
    RegisterPixelStage<MakeTrivialAugment>(v1::ImageStage::kTrivialAugment, "trivial_augment");

}  // namespace
}  // namespace headrace
