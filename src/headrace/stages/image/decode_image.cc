// decode_image: an image file to 8 bits a channel.
#include "headrace/stages/image/fusion.h"

namespace headrace {
namespace {

Status CheckDecodeImage(const v1::Stage& stage) {
  const v1::ImageStage::Decode& decode = stage.image().decode();
  if (decode.channels() != 1 && decode.channels() != 3) {
    return InvalidArgument("channels must be 1 or 3, not ", decode.channels());
  }
  return CheckRange("max_pixels", decode.pixels_max(), 1);
}

void AppendDecodeImage(const v1::ImageStage& stage, FusedStages& stages) {
  const v1::ImageStage::Decode& decode = stage.decode();
  stages.program.decode = DecodeImage{static_cast<int>(decode.channels()), decode.pixels_max(),
                                      decode.exif_orientation(), decode.strict(), decode.reduce()};
}

const bool kDecodeImageRegistered = RegisterImageStage(
    v1::ImageStage::kDecode,
    {"decode_image", CheckDecodeImage, AppendDecodeImage, ImagePhase::kDecode, "decode"});

}  // namespace
}  // namespace headrace
