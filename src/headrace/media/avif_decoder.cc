#include <avif/avif.h>

#include <algorithm>

#include "headrace/media/image_decoder.h"

namespace headrace {
namespace {

// Reads a still image, or the first frame of a sequence, on the caller's thread.
class AvifDecoder final : public ImageDecoder {
 public:
  explicit AvifDecoder(int64_t part_pixels_max) : part_pixels_max_(part_pixels_max) {}

  const char* format() const override { return "AVIF"; }

  StatusOr<ImageSize> ReadHeader(std::string_view bytes, int channels) override {
    if (!decoder_) return Check(AVIF_RESULT_OUT_OF_MEMORY);
    // Older encoders break these two rules, and browsers and Pillow read their files.
    decoder_->strictFlags &= ~(AVIF_STRICT_PIXI_REQUIRED | AVIF_STRICT_CLAP_VALID);
    decoder_->ignoreExif = decoder_->ignoreXMP = AVIF_TRUE;
    HR_RETURN_IF_ERROR(
        Check(avifDecoderSetIOMemory(decoder_.get(), AsBytes(bytes).data(), bytes.size())));
    HR_RETURN_IF_ERROR(Check(avifDecoderParse(decoder_.get())));
    // libavif has checked that the sides are from 1 to 32,768.
    size_ = SizeOfImage(channels == 1 ? 1 : 3);
    return size_;
  }

  // The container's rotation and mirror take the place of EXIF's orientation.
  int FindOrientation(std::string_view, bool asked) const override {
    constexpr int kByMirrorAndAngle[3][4] = {{1, 8, 3, 6}, {4, 5, 2, 7}, {2, 7, 4, 5}};
    const avifImage& image = *decoder_->image;
    const auto& [axis] = image.imir;  // Its name differs between libavif's versions.
    const int mirror = image.transformFlags & AVIF_TRANSFORM_IMIR ? 1 + axis % 2 : 0;
    const int angle = image.transformFlags & AVIF_TRANSFORM_IROT ? image.irot.angle % 4 : 0;
    return asked ? kByMirrorAndAngle[mirror][angle] : 1;
  }

  StatusOr<ImageView> ReadPixels(const Box& box, Scratch& scratch) override {
    // A coded frame states a size of its own.
    decoder_->imageSizeLimit = std::min<int64_t>(decoder_->imageSizeLimit, part_pixels_max_);
    HR_RETURN_IF_ERROR(Check(avifDecoderNextImage(decoder_.get())));
    if (SizeOfImage(size_.channels) != size_) {
      return DataError("damaged AVIF: its frame has another size than its header says");
    }
    // Asked for RGB alone, libavif would blend the image with black.
    const bool has_alpha = decoder_->image->alphaPlane != nullptr;
    const ImageSize decoded{size_.height, size_.width, has_alpha ? 4 : 3};
    avifRGBImage rgb;
    avifRGBImageSetDefaults(&rgb, decoder_->image);
    rgb.depth = 8;
    rgb.format = has_alpha ? AVIF_RGB_FORMAT_RGBA : AVIF_RGB_FORMAT_RGB;
    rgb.pixels = scratch.Reserve(PackedBytes(decoded));
    rgb.rowBytes = RowBytes(decoded);
    HR_RETURN_IF_ERROR(Check(avifImageYUVToRGB(decoder_->image, &rgb)));
    if (has_alpha) DropAlpha(rgb.pixels, PackedBytes(decoded) / 4, rgb.pixels);
    return CropDecodedRgb(rgb.pixels, size_, box);
  }

 private:
  ImageSize SizeOfImage(int channels) const {
    return {static_cast<int>(decoder_->image->height), static_cast<int>(decoder_->image->width),
            channels};
  }

  Status Check(avifResult result) const {
    if (result == AVIF_RESULT_OK) return {};
    if (result == AVIF_RESULT_OUT_OF_MEMORY) {
      return Error(StatusCode::kResourceExhausted, "out of memory for an AVIF");
    }
    if (result == AVIF_RESULT_TRUNCATED_DATA) {
      return DataError("truncated AVIF: the file ends before the image");
    }
    const char* detail = decoder_->diag.error;
    return DataError("damaged or unsupported AVIF: ",
                     *detail != '\0' ? detail : avifResultToString(result));
  }

  const int64_t part_pixels_max_;
  std::unique_ptr<avifDecoder, void (*)(avifDecoder*)> decoder_{avifDecoderCreate(),
                                                                avifDecoderDestroy};
  ImageSize size_;
};

}  // namespace

std::unique_ptr<ImageDecoder> NewAvifDecoder(int64_t part_pixels_max) {
  return std::make_unique<AvifDecoder>(part_pixels_max);
}

}  // namespace headrace
