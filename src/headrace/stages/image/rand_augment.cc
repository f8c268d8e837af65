// rand_augment: a few operations, drawn at random, all with one magnitude.
#include <algorithm>
#include <numeric>

#include "headrace/stages/image/augmentation.h"

namespace headrace {
namespace {

class RandAugmentOp final : public PolicyOp {
 public:
  RandAugmentOp(v1::ImageStage::RandAugment settings, std::vector<Augmentation> ops, Warper warper)
      : PolicyOp(std::move(warper)), settings_(std::move(settings)), ops_(std::move(ops)) {}

  const char* name() const override { return "rand_augment"; }

 private:
  void ApplyPolicy(MutableImage& image, Random& random) const override {
    std::vector<double> weights(settings_.weights().begin(), settings_.weights().end());
    for (int64_t i = 0; i < settings_.num_ops(); ++i) {
      const size_t op = weights.empty() ? random.Below(ops_.size()) : TakeByWeight(weights, random);
      if (random.Uniform() >= settings_.probability()) continue;
      Augment(ops_[op], settings_.magnitude(), image, random);
    }
  }

  // Draws an index, and sets its weight to 0. Some weight must be positive.
  static size_t TakeByWeight(std::vector<double>& weights, Random& random) {
    double point = random.Uniform(0, std::accumulate(weights.begin(), weights.end(), 0.0));
    size_t drawn = 0;
    for (size_t i = 0; i < weights.size() && point >= 0; ++i) {
      if (weights[i] > 0) drawn = i;
      point -= weights[i];
    }
    weights[drawn] = 0;
    return drawn;
  }

  v1::ImageStage::RandAugment settings_;
  std::vector<Augmentation> ops_;
};

Status CheckRandAugmentWeights(const v1::ImageStage::RandAugment& settings) {
  const auto& weights = settings.weights();
  if (weights.empty()) return {};
  if (weights.size() != settings.ops_size()) {
    return InvalidArgument(settings.ops_size(), " ops were given ", weights.size(), " weights");
  }
  for (const double weight : weights) HR_RETURN_IF_ERROR(CheckRange("a weight", weight, 0, 1e100));
  const int64_t positive = weights.size() - std::ranges::count(weights, 0.0);
  if (positive >= settings.num_ops()) return {};
  return InvalidArgument("with weights no operation is drawn twice, so num_ops must be at most ",
                         positive, ", not ", settings.num_ops());
}

StatusOr<PixelOpPtr> MakeRandAugment(const v1::ImageStage& stage) {
  const v1::ImageStage::RandAugment& settings = stage.rand_augment();
  HR_RETURN_IF_ERROR(CheckRange("num_ops", settings.num_ops(), 0, 1000));
  HR_ASSIGN_OR_RETURN(const AugmentationSet set,
                      settings.has_timm() ? TimmAugmentations(settings.timm())
                                          : TorchvisionAugmentations(settings.bins(), false));
  HR_RETURN_IF_ERROR(CheckMagnitude(settings.magnitude(), settings.bins(), settings.has_timm()));
  HR_RETURN_IF_ERROR(CheckFraction("p", settings.probability()));
  HR_RETURN_IF_ERROR(CheckRandAugmentWeights(settings));
  HR_ASSIGN_OR_RETURN(std::vector<Augmentation> ops, set.Choose(settings.ops()));
  HR_ASSIGN_OR_RETURN(Warper warper, Warper::Make(settings.sampling()));
  return std::make_shared<RandAugmentOp>(settings, std::move(ops), std::move(warper));
}

const bool kRandAugmentRegistered =
    RegisterPixelStage<MakeRandAugment>(v1::ImageStage::kRandAugment, "rand_augment");

}  // namespace
}  // namespace headrace
