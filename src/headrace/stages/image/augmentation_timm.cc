// The operations of timm's policies. Each application adds its own noise to the magnitude. With
// those that are called increasing, a greater magnitude always changes the image more.
#include <algorithm>
#include <cmath>

#include "headrace/media/distributions.h"
#include "headrace/stages/image/augmentation.h"

namespace headrace {
namespace {

using TimmStyle = v1::ImageStage::TimmStyle;

// The magnitude with its noise, as a share of full strength.
double DrawTimmStrength(const TimmStyle& style, double magnitude, Random& random) {
  if (style.uniform_magnitude()) {
    magnitude = random.Uniform(0, magnitude);
  } else if (style.magnitude_std() > 0) {
    magnitude += style.magnitude_std() * NormalQuantiles()[random.Below(NormalQuantiles().size())];
  }
  return std::clamp(magnitude, 0.0, style.magnitude_max()) / 10;
}

// Their amounts take the strength as the magnitude.
std::vector<Augmentation> TimmOperations(double translate_share, double translate_pixels) {
  using enum Augmentation::Kind;
  using Draw = Augmentation::Draw;
  const auto either_way = [](double reach) {
    return [=](const Draw& draw) { return draw.sign * draw.magnitude * reach; };
  };
  const auto share = either_way(translate_share);
  const auto factor = [](const Draw& draw) { return draw.magnitude * 1.8 + 0.1; };
  const auto increasing = [=](const Draw& draw) {
    return std::max(0.1, 1 + either_way(0.9)(draw));
  };
  // From `first`, in whole steps, by `change` at full strength, but within 0 and `most`.
  const auto steps = [](double first, double change, double most) {
    return [=](const Draw& draw) {
      return std::clamp(first + std::trunc(draw.magnitude * change), 0.0, most);
    };
  };
  const auto between = [](double low, double high, const Draw& draw) {
    return std::min(high, low + (high - low) * draw.magnitude);
  };
  return {
      {"AutoContrast", kAutoContrast},
      {"Equalize", kEqualize},
      {"Invert", kInvert},
      {"Rotate", kRotate, either_way(30)},
      {"Posterize", kPosterize, steps(0, 4, 8)},
      {"PosterizeIncreasing", kPosterize, steps(4, -4, 8)},
      {"PosterizeOriginal", kPosterize, steps(4, 4, 8)},
      {"Solarize", kSolarize, steps(0, 256, 256)},
      {"SolarizeIncreasing", kSolarize, steps(256, -256, 256)},
      {"SolarizeAdd", kSolarizeAdd, steps(0, 110, 128)},
      {"Color", kColor, factor},
      {"ColorIncreasing", kColor, increasing},
      {"Contrast", kContrast, factor},
      {"ContrastIncreasing", kContrast, increasing},
      {"Brightness", kBrightness, factor},
      {"BrightnessIncreasing", kBrightness, increasing},
      {"Sharpness", kSharpness, factor},
      {"SharpnessIncreasing", kSharpness, increasing},
      {"ShearX", kShearX, either_way(0.3)},
      {"ShearY", kShearY, either_way(0.3)},
      {"TranslateX", kTranslateX, either_way(translate_pixels)},
      {"TranslateY", kTranslateY, either_way(translate_pixels)},
      {"TranslateXRel", kTranslateX, [=](const Draw& d) { return share(d) * d.size.width; }},
      {"TranslateYRel", kTranslateY, [=](const Draw& d) { return share(d) * d.size.height; }},
      {"Desaturate", kColor, [=](const Draw& d) { return 1 - between(0.5, 1, d); }},
      {"GaussianBlur", kBlur, [=](const Draw& d) { return between(0.1, 2, d); }},
      {"GaussianBlurRand", kBlur,
       [=](const Draw& d) { return d.random.Uniform(0.1, between(0, 2, d)); }},
  };
}

}  // namespace

StatusOr<AugmentationSet> TimmAugmentations(const TimmStyle& style) {
  HR_RETURN_IF_ERROR(CheckRange("magnitude_std", style.magnitude_std(), 0, 1e6));
  HR_RETURN_IF_ERROR(CheckRange("magnitude_max", style.magnitude_max(), 0, 100));
  AugmentationSet set;
  set.all = TimmOperations(style.translate_share(), style.translate_pixels());
  for (Augmentation& op : set.all) {
    if (!op.amount) continue;
    op.amount = [style, amount = op.amount](Augmentation::Draw draw) {
      draw.magnitude = DrawTimmStrength(style, draw.magnitude, draw.random);
      return amount(draw);
    };
  }
  set.usual = {"AutoContrast", "Equalize", "Invert",        "Rotate",       "SolarizeAdd",
               "ShearX",       "ShearY",   "TranslateXRel", "TranslateYRel"};
  for (const char* name :
       {"Posterize", "Solarize", "Color", "Contrast", "Brightness", "Sharpness"}) {
    set.usual.push_back(std::string(name) + (style.increasing() ? "Increasing" : ""));
  }
  return set;
}

}  // namespace headrace
