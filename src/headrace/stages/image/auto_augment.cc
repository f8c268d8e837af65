// auto_augment: one of a policy's sub-policies, drawn at random. A sub-policy is a few operations,
// each with a probability and a magnitude.
#include "headrace/stages/image/augmentation.h"

namespace headrace {
namespace {

constexpr int kAutoAugmentBins = 10;

struct PublishedStep {
  const char* op;
  double probability;
  int magnitude = 0;
};

// The policies that the AutoAugment paper found, with the numbers that torchvision has for them.
using PublishedPolicy = PublishedStep[25][2];

constexpr PublishedPolicy kImageNetPolicy = {
    {{"Posterize", 0.4, 8}, {"Rotate", 0.6, 9}}, {{"Solarize", 0.6, 5}, {"AutoContrast", 0.6}},
    {{"Equalize", 0.8}, {"Equalize", 0.6}},      {{"Posterize", 0.6, 7}, {"Posterize", 0.6, 6}},
    {{"Equalize", 0.4}, {"Solarize", 0.2, 4}},   {{"Equalize", 0.4}, {"Rotate", 0.8, 8}},
    {{"Solarize", 0.6, 3}, {"Equalize", 0.6}},   {{"Posterize", 0.8, 5}, {"Equalize", 1}},
    {{"Rotate", 0.2, 3}, {"Solarize", 0.6, 8}},  {{"Equalize", 0.6}, {"Posterize", 0.4, 6}},
    {{"Rotate", 0.8, 8}, {"Color", 0.4, 0}},     {{"Rotate", 0.4, 9}, {"Equalize", 0.6}},
    {{"Equalize", 0}, {"Equalize", 0.8}},        {{"Invert", 0.6}, {"Equalize", 1}},
    {{"Color", 0.6, 4}, {"Contrast", 1, 8}},     {{"Rotate", 0.8, 8}, {"Color", 1, 2}},
    {{"Color", 0.8, 8}, {"Solarize", 0.8, 7}},   {{"Sharpness", 0.4, 7}, {"Invert", 0.6}},
    {{"ShearX", 0.6, 5}, {"Equalize", 1}},       {{"Color", 0.4, 0}, {"Equalize", 0.6}},
    {{"Equalize", 0.4}, {"Solarize", 0.2, 4}},   {{"Solarize", 0.6, 5}, {"AutoContrast", 0.6}},
    {{"Invert", 0.6}, {"Equalize", 1}},          {{"Color", 0.6, 4}, {"Contrast", 1, 8}},
    {{"Equalize", 0.8}, {"Equalize", 0.6}},
};

constexpr PublishedPolicy kCifar10Policy = {
    {{"Invert", 0.1}, {"Contrast", 0.2, 6}},
    {{"Rotate", 0.7, 2}, {"TranslateX", 0.3, 9}},
    {{"Sharpness", 0.8, 1}, {"Sharpness", 0.9, 3}},
    {{"ShearY", 0.5, 8}, {"TranslateY", 0.7, 9}},
    {{"AutoContrast", 0.5}, {"Equalize", 0.9}},
    {{"ShearY", 0.2, 7}, {"Posterize", 0.3, 7}},
    {{"Color", 0.4, 3}, {"Brightness", 0.6, 7}},
    {{"Sharpness", 0.3, 9}, {"Brightness", 0.7, 9}},
    {{"Equalize", 0.6}, {"Equalize", 0.5}},
    {{"Contrast", 0.6, 7}, {"Sharpness", 0.6, 5}},
    {{"Color", 0.7, 7}, {"TranslateX", 0.5, 8}},
    {{"Equalize", 0.3}, {"AutoContrast", 0.4}},
    {{"TranslateY", 0.4, 3}, {"Sharpness", 0.2, 6}},
    {{"Brightness", 0.9, 6}, {"Color", 0.2, 8}},
    {{"Solarize", 0.5, 2}, {"Invert", 0}},
    {{"Equalize", 0.2}, {"AutoContrast", 0.6}},
    {{"Equalize", 0.2}, {"Equalize", 0.6}},
    {{"Color", 0.9, 9}, {"Equalize", 0.6}},
    {{"AutoContrast", 0.8}, {"Solarize", 0.2, 8}},
    {{"Brightness", 0.1, 3}, {"Color", 0.7, 0}},
    {{"Solarize", 0.4, 5}, {"AutoContrast", 0.9}},
    {{"TranslateY", 0.9, 9}, {"TranslateY", 0.7, 9}},
    {{"AutoContrast", 0.9}, {"Solarize", 0.8, 3}},
    {{"Equalize", 0.8}, {"Invert", 0.1}},
    {{"TranslateY", 0.7, 9}, {"AutoContrast", 0.9}},
};

constexpr PublishedPolicy kSvhnPolicy = {
    {{"ShearX", 0.9, 4}, {"Invert", 0.2}},          {{"ShearY", 0.9, 8}, {"Invert", 0.7}},
    {{"Equalize", 0.6}, {"Solarize", 0.6, 6}},      {{"Invert", 0.9}, {"Equalize", 0.6}},
    {{"Equalize", 0.6}, {"Rotate", 0.9, 3}},        {{"ShearX", 0.9, 4}, {"AutoContrast", 0.8}},
    {{"ShearY", 0.9, 8}, {"Invert", 0.4}},          {{"ShearY", 0.9, 5}, {"Solarize", 0.2, 6}},
    {{"Invert", 0.9}, {"AutoContrast", 0.8}},       {{"Equalize", 0.6}, {"Rotate", 0.9, 3}},
    {{"ShearX", 0.9, 4}, {"Solarize", 0.3, 3}},     {{"ShearY", 0.8, 8}, {"Invert", 0.7}},
    {{"Equalize", 0.9}, {"TranslateY", 0.6, 6}},    {{"Invert", 0.9}, {"Equalize", 0.6}},
    {{"Contrast", 0.3, 3}, {"Rotate", 0.8, 4}},     {{"Invert", 0.8}, {"TranslateY", 0, 2}},
    {{"ShearY", 0.7, 6}, {"Solarize", 0.4, 8}},     {{"Invert", 0.6}, {"Rotate", 0.8, 4}},
    {{"ShearY", 0.3, 7}, {"TranslateX", 0.9, 3}},   {{"ShearX", 0.1, 6}, {"Invert", 0.6}},
    {{"Solarize", 0.7, 2}, {"TranslateY", 0.6, 7}}, {{"ShearY", 0.8, 4}, {"Invert", 0.8}},
    {{"ShearX", 0.7, 9}, {"TranslateY", 0.8, 3}},   {{"ShearY", 0.8, 5}, {"AutoContrast", 0.7}},
    {{"ShearX", 0.7, 2}, {"Invert", 0.1}},
};

StatusOr<v1::ImageStage::AutoAugment> WithSubPolicies(v1::ImageStage::AutoAugment settings) {
  const std::string& name = settings.policy();
  if (!settings.sub_policies().empty()) return settings;
  const PublishedPolicy* policy = name == "imagenet"  ? &kImageNetPolicy
                                  : name == "cifar10" ? &kCifar10Policy
                                  : name == "svhn"    ? &kSvhnPolicy
                                                      : nullptr;
  if (policy == nullptr) {
    return InvalidArgument("policy must be 'imagenet', 'cifar10', 'svhn' or a list of ",
                           "sub-policies, not ", name.empty() ? "empty" : "'" + name + "'");
  }
  for (const auto& steps : *policy) {
    auto& sub_policy = *settings.add_sub_policies();
    for (const PublishedStep& published : steps) {
      auto& step = *sub_policy.add_steps();
      step.set_op(published.op);
      step.set_probability(published.probability);
      step.set_magnitude(published.magnitude);
    }
  }
  return settings;
}

class AutoAugmentOp final : public PolicyOp {
 public:
  struct Step {
    Augmentation op;
    double probability;
    double magnitude;
  };
  using Policy = std::vector<std::vector<Step>>;

  AutoAugmentOp(Policy policy, Warper warper)
      : PolicyOp(std::move(warper)), policy_(std::move(policy)) {}

  const char* name() const override { return "auto_augment"; }

 private:
  void ApplyPolicy(MutableImage& image, Random& random) const override {
    for (const Step& step : policy_[random.Below(policy_.size())]) {
      if (random.Uniform() < step.probability) Augment(step.op, step.magnitude, image, random);
    }
  }

  Policy policy_;
};

StatusOr<PixelOpPtr> MakeAutoAugment(const v1::ImageStage& stage) {
  HR_ASSIGN_OR_RETURN(const auto settings, WithSubPolicies(stage.auto_augment()));
  HR_ASSIGN_OR_RETURN(const AugmentationSet set,
                      settings.has_timm() ? TimmAugmentations(settings.timm())
                                          : TorchvisionAugmentations(kAutoAugmentBins, false));
  AutoAugmentOp::Policy policy;
  for (const auto& sub_policy : settings.sub_policies()) {
    auto& steps = policy.emplace_back();
    for (const auto& step : sub_policy.steps()) {
      HR_ASSIGN_OR_RETURN(Augmentation op, set.Find(step.op()));
      HR_RETURN_IF_ERROR(CheckFraction("a probability", step.probability()));
      HR_RETURN_IF_ERROR(CheckMagnitude(step.magnitude(), kAutoAugmentBins, settings.has_timm()));
      steps.push_back({std::move(op), step.probability(), step.magnitude()});
    }
  }
  HR_ASSIGN_OR_RETURN(Warper warper, Warper::Make(settings.sampling()));
  return std::make_shared<AutoAugmentOp>(std::move(policy), std::move(warper));
}

const bool kAutoAugmentRegistered =
    RegisterPixelStage<MakeAutoAugment>(v1::ImageStage::kAutoAugment, "auto_augment");

}  // namespace
}  // namespace headrace
