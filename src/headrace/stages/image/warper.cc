#include "headrace/stages/image/warper.h"

#include <algorithm>

#include "headrace/stages/image/geometry_settings.h"

namespace headrace {

StatusOr<Warper> Warper::Make(const v1::ImageStage::Sampling& sampling) {
  Warper warper;
  if (sampling.interpolations().empty()) return InvalidArgument("interpolation must not be empty");
  for (const int interpolation : sampling.interpolations()) {
    HR_RETURN_IF_ERROR(CheckInterpolation(interpolation));
    warper.interpolations_.push_back(InterpolationOf(interpolation));
  }
  const auto& fill = sampling.fill();
  warper.fills_with_mean_ = fill.empty();
  if (fill.empty()) return warper;
  HR_RETURN_IF_ERROR(CheckFill(fill));
  warper.fill_.fill(fill[0]);
  std::ranges::copy(fill, warper.fill_.begin());
  if (std::ranges::count(fill, fill[0]) < fill.size()) warper.fill_channels_ = fill.size();
  return warper;
}

Status Warper::CheckFits(const ImageSize& size) const {
  if (fill_channels_ == 0 || fill_channels_ == size.channels) return {};
  return DataError("a fill of ", fill_channels_,
                   " levels does not fit an image whose channel count is ", size.channels);
}

void Warper::Warp(MutableImage& image, const Affine& warp, Random& random) const {
  constexpr FillColour kImageNetMean = {124, 116, 104};
  constexpr FillColour kImageNetMeanGray = {117};
  const FillColour& mean = image.size().channels == 1 ? kImageNetMeanGray : kImageNetMean;
  WarpImage(image, warp, interpolations_[random.Below(interpolations_.size())],
            fills_with_mean_ ? mean : fill_);
}

}  // namespace headrace
