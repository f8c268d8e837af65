#include "headrace/stages/image/augmentation.h"

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <cmath>

#include "headrace/media/image_colour.h"
#include "headrace/media/image_tone.h"

namespace headrace {

StatusOr<Augmentation> AugmentationSet::Find(std::string_view name) const {
  const std::string plain = absl::StrReplaceAll(std::string(name), {{"_", ""}});
  std::vector<std::string> names;
  for (const Augmentation& op : all) {
    if (absl::EqualsIgnoreCase(names.emplace_back(op.name), plain)) return op;
  }
  return InvalidArgument("there is no operation '", std::string(name), "'; there are ",
                         absl::StrJoin(names, ", "));
}

StatusOr<std::vector<Augmentation>> AugmentationSet::Choose(
    const google::protobuf::RepeatedPtrField<std::string>& names) const {
  std::vector<Augmentation> ops;
  for (const std::string& name : names.empty() ? usual : std::vector(names.begin(), names.end())) {
    HR_ASSIGN_OR_RETURN(ops.emplace_back(), Find(name));
  }
  return ops;
}

Status CheckMagnitude(double magnitude, int64_t bins, bool timm) {
  if (timm) return CheckRange("magnitude", magnitude, 0);
  if (magnitude >= 0 && magnitude < bins && magnitude == std::floor(magnitude)) return {};
  return InvalidArgument("magnitude must be a whole number from 0 to ", bins - 1, ", not ",
                         magnitude);
}

Status PolicyOp::Apply(MutableImage& image, Random& random) const {
  HR_RETURN_IF_ERROR(CheckGrayOrRgb(image.size()));
  HR_RETURN_IF_ERROR(warper_.CheckFits(image.size()));
  ApplyPolicy(image, random);
  return {};
}

void PolicyOp::Augment(const Augmentation& op, double magnitude, MutableImage& image,
                       Random& random) const {
  const ImageSize size = image.size();
  const double sign = random.Below(2) == 0 ? 1 : -1;
  const double amount = op.amount ? op.amount({magnitude, sign, size, random}) : 0;
  switch (op.kind) {
    using enum Augmentation::Kind;
    case kIdentity:
      return;
    case kShearX:
      return warper_.Warp(image, {.xy = amount}, random);
    case kShearY:
      return warper_.Warp(image, {.yx = amount}, random);
    case kTranslateX:
      return warper_.Warp(image, {.x0 = amount}, random);
    case kTranslateY:
      return warper_.Warp(image, {.y0 = amount}, random);
    case kRotate:
      return warper_.Warp(image, WarpFor({size.width / 2.0, size.height / 2.0, amount}), random);
    case kBrightness:
      return AdjustBrightness(image, static_cast<float>(amount));
    case kColor:
      return AdjustSaturation(image, static_cast<float>(amount));
    case kContrast:
      return AdjustContrast(image, static_cast<float>(amount));
    case kSharpness:
      return AdjustSharpness(image, amount);
    case kPosterize:
      return Posterize(image, static_cast<int>(amount));
    case kSolarize:
      return Solarize(image, amount);
    case kSolarizeAdd:
      return SolarizeAdd(image, static_cast<int>(amount));
    case kAutoContrast:
      return AutoContrast(image);
    case kEqualize:
      return Equalize(image);
    case kInvert:
      return Solarize(image, 0);
    case kBlur:
      return BlurByBoxes(image, amount);
  }
}

}  // namespace headrace
