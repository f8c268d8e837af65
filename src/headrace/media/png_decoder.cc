#include <spng.h>

#include <algorithm>

#include "headrace/media/image_decoder.h"
#include "headrace/media/image_rows.h"

namespace headrace {
namespace {

// libspng keeps text and colour profiles, and inflates those that are compressed.
constexpr size_t kMetadataBytesMax = size_t{64} << 20;

Status PngStatus(int error) {
  if (error == SPNG_OK) return {};
  if (error == SPNG_EMEM) return Error(StatusCode::kResourceExhausted, "out of memory for a PNG");
  if (error == SPNG_IO_EOF) return DataError("truncated PNG: the file ends before the image");
  return DataError("damaged PNG: ", spng_strerror(error));
}

// Decodes every row, whatever the crop, so that the checksums find all damage.
class PngDecoder final : public ImageDecoder {
 public:
  ~PngDecoder() override { spng_ctx_free(context_); }

  const char* format() const override { return "PNG"; }

  StatusOr<ImageSize> ReadHeader(std::string_view bytes, int channels) override {
    if (context_ == nullptr) return PngStatus(SPNG_EMEM);
    HR_RETURN_IF_ERROR(
        PngStatus(spng_set_chunk_limits(context_, kMetadataBytesMax, kMetadataBytesMax)));
    HR_RETURN_IF_ERROR(PngStatus(spng_set_png_buffer(context_, bytes.data(), bytes.size())));
    HR_RETURN_IF_ERROR(PngStatus(spng_get_ihdr(context_, &header_)));
    if (channels == 0) {
      HR_ASSIGN_OR_RETURN(channels, StoredChannels());
    }
    if (keeps_values_) channels = HasPalette() ? 1 : channels * (header_.bit_depth == 16 ? 2 : 1);
    // libspng has checked that the sides are below 2^31.
    size_ = {static_cast<int>(header_.height), static_cast<int>(header_.width), channels};
    return size_;
  }

  StatusOr<ImageView> ReadPixels(const Box& box, Scratch& scratch) override {
    if (keeps_values_) return ReadValues(box, scratch);
    const bool gray = size_.channels == 1 && header_.color_type == SPNG_COLOR_TYPE_GRAYSCALE &&
                      header_.bit_depth == 8;
    const int channels = gray ? 1 : size_.channels % 2 == 0 ? 4 : 3;
    const ImageSize decoded{size_.height, size_.width, channels};
    uint8_t* pixels = scratch.Reserve(PackedBytes(decoded));
    const int format = gray ? SPNG_FMT_G8 : channels == 4 ? SPNG_FMT_RGBA8 : SPNG_FMT_RGB8;
    HR_RETURN_IF_ERROR(PngStatus(spng_decode_image(context_, pixels, PackedBytes(decoded), format,
                                                   channels == 4 ? SPNG_DECODE_TRNS : 0)));
    if (channels == 3) return CropDecodedRgb(pixels, size_, box);
    // Red, green and blue are equal in a gray image, so blue and alpha are kept.
    for (size_t i = 0; size_.channels == 2 && i < PackedBytes(size_); ++i) {
      pixels[i] = pixels[i / 2 * 4 + 2 + i % 2];
    }
    return ImageView::Packed(pixels, size_).Crop(box);
  }

  int stored_bits() const override { return header_.bit_depth; }

  void KeepStoredValues() override { keeps_values_ = true; }
  DType value_type() const override {
    if (header_.bit_depth == 1 && !HasPalette()) return DType::kBool;
    return header_.bit_depth == 16 ? DType::kUint16 : DType::kUint8;
  }

 private:
  bool HasPalette() const { return header_.color_type == SPNG_COLOR_TYPE_INDEXED; }

  StatusOr<ImageView> ReadValues(const Box& box, Scratch& scratch) {
    const int bits = header_.bit_depth;
    const size_t width = size_.width;
    const size_t packed_row_bytes = bits < 8 ? (width * bits + 7) / 8 : 0;
    const size_t packed_bytes = packed_row_bytes * size_.height;
    uint8_t* values = scratch.Reserve(PackedBytes(size_) + packed_bytes);
    uint8_t* packed = values + PackedBytes(size_);
    std::fill_n(packed, packed_bytes, 0);  // The passes of an interlaced file only set bits.
    HR_RETURN_IF_ERROR(PngStatus(
        bits < 8 ? spng_decode_image(context_, packed, packed_bytes, SPNG_FMT_PNG, 0)
                 : spng_decode_image(context_, values, PackedBytes(size_), SPNG_FMT_PNG, 0)));
    // A gray level of 2 or 4 bits stands for one of 8, which an optimiser has shortened.
    const int scale = HasPalette() || bits == 1 ? 1 : 255 / ((1 << bits) - 1);
    for (int y = 0; bits < 8 && y < size_.height; ++y, packed += packed_row_bytes) {
      for (size_t x = 0; x < width; ++x)
        values[y * width + x] = PackedSample(packed, x, bits) * scale;
    }
    return ImageView::Packed(values, size_).Crop(box);
  }

  // A palette counts as RGB, or as RGBA if it has transparent entries.
  StatusOr<int> StoredChannels() {
    if (header_.color_type == SPNG_COLOR_TYPE_GRAYSCALE) return 1;
    if (header_.color_type == SPNG_COLOR_TYPE_GRAYSCALE_ALPHA) return 2;
    if (header_.color_type == SPNG_COLOR_TYPE_TRUECOLOR) return 3;
    if (header_.color_type == SPNG_COLOR_TYPE_TRUECOLOR_ALPHA) return 4;
    spng_trns transparency{};
    const int error = spng_get_trns(context_, &transparency);
    if (error == SPNG_ECHUNKAVAIL) return 3;
    HR_RETURN_IF_ERROR(PngStatus(error));
    return 4;
  }

  spng_ctx* context_ = spng_ctx_new(0);
  spng_ihdr header_{};
  ImageSize size_;
  bool keeps_values_ = false;
};

}  // namespace

std::unique_ptr<ImageDecoder> NewPngDecoder() { return std::make_unique<PngDecoder>(); }

}  // namespace headrace
