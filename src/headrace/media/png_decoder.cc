#include <spng.h>

#include "headrace/media/image_decoder.h"

namespace headrace {
namespace {

// libspng keeps text and colour profiles, and inflates those that are compressed.
constexpr size_t kMetadataBytesMax = size_t{64} << 20;

Status Check(int error) {
  if (error == SPNG_OK) return {};
  if (error == SPNG_EMEM) return Error(StatusCode::kResourceExhausted, "out of memory for a PNG");
  if (error == SPNG_IO_EOF) return DataError("truncated PNG: the file ends before the image");
  return DataError("damaged PNG: ", spng_strerror(error));
}

// Decodes every row, whatever the crop, so that the checksums find all damage.
class PngDecoder final : public ImageDecoder {
 public:
  ~PngDecoder() override { spng_ctx_free(context_); }

  StatusOr<ImageSize> ReadHeader(std::string_view bytes, int channels) override {
    if (context_ == nullptr) return Check(SPNG_EMEM);
    HR_RETURN_IF_ERROR(
        Check(spng_set_chunk_limits(context_, kMetadataBytesMax, kMetadataBytesMax)));
    HR_RETURN_IF_ERROR(Check(spng_set_png_buffer(context_, bytes.data(), bytes.size())));
    HR_RETURN_IF_ERROR(Check(spng_get_ihdr(context_, &header_)));
    // libspng has checked that the sides are below 2^31.
    size_ = {static_cast<int>(header_.height), static_cast<int>(header_.width), channels};
    return size_;
  }

  StatusOr<ImageView> ReadPixels(const Box& box, Scratch& scratch) override {
    const bool gray = size_.channels == 1 && header_.color_type == SPNG_COLOR_TYPE_GRAYSCALE &&
                      header_.bit_depth == 8;
    const size_t bytes = PackedBytes({size_.height, size_.width, gray ? 1 : 3});
    uint8_t* pixels = scratch.Reserve(bytes);
    const int format = gray ? SPNG_FMT_G8 : SPNG_FMT_RGB8;
    HR_RETURN_IF_ERROR(Check(spng_decode_image(context_, pixels, bytes, format, 0)));
    return gray ? ImageView::Packed(pixels, size_).Crop(box) : CropDecodedRgb(pixels, size_, box);
  }

 private:
  spng_ctx* context_ = spng_ctx_new(0);
  spng_ihdr header_{};
  ImageSize size_;
};

}  // namespace

std::unique_ptr<ImageDecoder> NewPngDecoder() { return std::make_unique<PngDecoder>(); }

}  // namespace headrace
