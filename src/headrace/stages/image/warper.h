// How the stages that warp read an image: their `interpolation` and `fill` arguments.
#pragma once

#include "headrace/media/image_warp.h"
#include "headrace/stages/image/fusion.h"

namespace headrace {

// Thread-safe.
class Warper {
 public:
  // Without levels to fill with, it fills with the mean colour of ImageNet, as timm's recipes do.
  static StatusOr<Warper> Make(const v1::ImageStage::Sampling& sampling);

  // A DataError if the fill does not suit the channels. A stage asks this of every image, so that
  // the error does not depend on a draw.
  Status CheckFits(const ImageSize& size) const;
  void Warp(MutableImage& image, const Affine& warp, Random& random) const;

 private:
  std::vector<Interpolation> interpolations_;
  FillColour fill_{};
  int fill_channels_ = 0;  // Zero: it suits any image.
  bool fills_with_mean_ = false;
};

}  // namespace headrace
