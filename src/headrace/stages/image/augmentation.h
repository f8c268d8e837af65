// The operations that rand_augment, trivial_augment and auto_augment draw from. torchvision and
// timm have much the same ones, but each has its own way from a magnitude to their amounts.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/stages/image/warper.h"

namespace headrace {

struct Augmentation {
  // With what its amount means.
  enum class Kind : uint8_t {
    kIdentity,
    kShearX,       // A slope. The top left corner stays in place.
    kShearY,       // The same.
    kTranslateX,   // Pixels.
    kTranslateY,   // The same.
    kRotate,       // Degrees.
    kBrightness,   // A factor, of which 1 changes nothing.
    kColor,        // The same.
    kContrast,     // The same.
    kSharpness,    // The same.
    kPosterize,    // The bits to keep.
    kSolarize,     // The least level to invert.
    kSolarizeAdd,  // What to add to the darker half of the levels.
    kAutoContrast,
    kEqualize,
    kInvert,
    kBlur,  // Sigma.
  };
  // What an amount can depend on.
  struct Draw {
    double magnitude;
    double sign;  // 1 or -1.
    ImageSize size;
    Random& random;
  };

  std::string_view name;
  Kind kind = Kind::kIdentity;
  std::function<double(const Draw&)> amount;  // Empty for a kind that has none.
};

// One library's operations. Thread-safe.
struct AugmentationSet {
  std::vector<Augmentation> all;
  std::vector<std::string> usual;  // The names of those that are drawn from by default.

  // Ignores case and underscores. The error lists all names.
  StatusOr<Augmentation> Find(std::string_view name) const;
  // The usual ones, if there are no `names`.
  StatusOr<std::vector<Augmentation>> Choose(
      const google::protobuf::RepeatedPtrField<std::string>& names) const;
};

// A magnitude is a whole number below `bins`. `wide` gives the ranges of TrivialAugmentWide.
StatusOr<AugmentationSet> TorchvisionAugmentations(int64_t bins, bool wide);
// A magnitude of 10 is full strength.
StatusOr<AugmentationSet> TimmAugmentations(const v1::ImageStage::TimmStyle& style);
// Checks a magnitude for one of those two.
Status CheckMagnitude(double magnitude, int64_t bins, bool timm);

// The base of the stages that apply Augmentations. They take gray and RGB images.
class PolicyOp : public PixelOp {
 public:
  explicit PolicyOp(Warper warper) : warper_(std::move(warper)) {}

  Status Apply(MutableImage& image, Random& random) const final;

 protected:
  virtual void ApplyPolicy(MutableImage& image, Random& random) const = 0;
  void Augment(const Augmentation& op, double magnitude, MutableImage& image, Random& random) const;

 private:
  Warper warper_;
};

}  // namespace headrace
