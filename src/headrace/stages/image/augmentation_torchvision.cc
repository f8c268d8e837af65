// The operations of torchvision's policies. Each has a range, which is divided into bins.
#include <cmath>

#include "headrace/stages/image/augmentation.h"

namespace headrace {
namespace {

// The amounts in the last bin.
struct AugmentationReach {
  double shear;
  double translate_share;  // Of the side.
  double translate_pixels;
  double degrees;
  double factor;  // How far from 1.
  double dropped_bits;
};

constexpr AugmentationReach kUsualReach = {0.3, 150.0 / 331, 0, 30, 0.9, 4};
constexpr AugmentationReach kWideReach = {0.99, 0, 32, 135, 0.99, 6};

// Rounded as torch.linspace rounds. That decides a shift or a threshold which should be whole.
double ValueOfBin(double bin, int64_t bins, double first, double last) {
  const auto step = static_cast<float>(last - first) / static_cast<float>(bins - 1);
  const auto index = static_cast<int64_t>(bin);
  if (index < bins / 2) return std::fma(step, static_cast<float>(index), static_cast<float>(first));
  return std::fma(-step, static_cast<float>(bins - 1 - index), static_cast<float>(last));
}

}  // namespace

StatusOr<AugmentationSet> TorchvisionAugmentations(int64_t bins, bool wide) {
  using enum Augmentation::Kind;
  using Draw = Augmentation::Draw;
  HR_RETURN_IF_ERROR(CheckRange("bins", bins, 2, 1 << 20));
  const AugmentationReach reach = wide ? kWideReach : kUsualReach;
  const auto up_to = [=](const Draw& draw, double last) {
    return draw.sign * ValueOfBin(draw.magnitude, bins, 0, last);
  };
  const auto shear = [=](const Draw& draw) { return up_to(draw, reach.shear); };
  const auto shift = [=](const Draw& draw, int side) {
    return std::trunc(up_to(draw, reach.translate_share * side + reach.translate_pixels));
  };
  const auto factor = [=](const Draw& draw) { return 1 + up_to(draw, reach.factor); };
  const auto bits = [=](const Draw& draw) {
    const auto bins_per_bit =
        static_cast<float>(static_cast<double>(bins - 1) / reach.dropped_bits);
    return std::nearbyint(8 - static_cast<float>(draw.magnitude) / bins_per_bit);
  };
  const auto threshold = [=](const Draw& draw) {
    return 255 * ValueOfBin(draw.magnitude, bins, 1, 0);
  };

  AugmentationSet set;
  set.all = {
      {"Identity", kIdentity},
      {"ShearX", kShearX, shear},
      {"ShearY", kShearY, shear},
      {"TranslateX", kTranslateX, [=](const Draw& draw) { return shift(draw, draw.size.width); }},
      {"TranslateY", kTranslateY, [=](const Draw& draw) { return shift(draw, draw.size.height); }},
      {"Rotate", kRotate, [=](const Draw& draw) { return up_to(draw, reach.degrees); }},
      {"Brightness", kBrightness, factor},
      {"Color", kColor, factor},
      {"Contrast", kContrast, factor},
      {"Sharpness", kSharpness, factor},
      {"Posterize", kPosterize, bits},
      {"Solarize", kSolarize, threshold},
      {"AutoContrast", kAutoContrast},
      {"Equalize", kEqualize},
  };
  for (const Augmentation& op : set.all) set.usual.emplace_back(op.name);
  set.all.push_back({"Invert", kInvert});
  return set;
}

}  // namespace headrace
