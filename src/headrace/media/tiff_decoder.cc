#include <tiffio.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

#include "headrace/media/image_decoder.h"
#include "headrace/media/image_rows.h"
#include "headrace/media/tiff_file.h"

namespace headrace {
namespace {

// Reads the first page, and all of it whatever the crop. libtiff decompresses. Its own conversion
// to RGB is used for YCbCr alone, since it blends transparent pixels with black.
class TiffDecoder final : public ImageDecoder {
 public:
  explicit TiffDecoder(int64_t part_pixels_max) : part_pixels_max_(part_pixels_max) {}

  const char* format() const override { return "TIFF"; }
  void KeepStoredValues() override { keeps_values_ = true; }
  DType value_type() const override { return value_type_; }
  std::string damage() const override {
    return file_.complaint().empty() ? "" : "damaged TIFF: " + file_.complaint();
  }

  StatusOr<ImageSize> ReadHeader(std::string_view bytes, int channels) override {
    HR_RETURN_IF_ERROR(file_.Open(bytes));
    const auto height = file_.Tag<uint32_t>(TIFFTAG_IMAGELENGTH, 0);
    const auto width = file_.Tag<uint32_t>(TIFFTAG_IMAGEWIDTH, 0);
    if (std::min(height, width) == 0 || std::max(height, width) > INT32_MAX) {
      return DataError("damaged TIFF: its size is ", height, " by ", width);
    }
    size_ = {static_cast<int>(height), static_cast<int>(width), channels == 1 ? 1 : 3};
    bits_ = file_.Tag<uint16_t>(TIFFTAG_BITSPERSAMPLE, 1);
    samples_ = file_.Tag<uint16_t>(TIFFTAG_SAMPLESPERPIXEL, 1);
    has_planes_ = file_.Tag<uint16_t>(TIFFTAG_PLANARCONFIG, 0) == PLANARCONFIG_SEPARATE;
    model_ = file_.Tag<uint16_t>(TIFFTAG_PHOTOMETRIC,
                                 samples_ < 3 ? PHOTOMETRIC_MINISWHITE : PHOTOMETRIC_RGB);
    if (model_ == PHOTOMETRIC_YCBCR && !has_planes_ &&
        file_.Tag<uint16_t>(TIFFTAG_COMPRESSION, 0) == COMPRESSION_JPEG) {
      TIFFSetField(file_.get(), TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
      model_ = PHOTOMETRIC_RGB;
    }
    if (model_ == PHOTOMETRIC_YCBCR) keeps_values_ = false;  // It gives RGB, as a JPEG does.
    HR_RETURN_IF_ERROR(keeps_values_ ? ChooseValueType() : ChooseSamples());
    return size_;
  }

  // The tag says how the rows are stored, so it always applies, as in Pillow.
  int FindOrientation(std::string_view, bool) const override {
    return std::clamp<int>(file_.Tag<uint16_t>(TIFFTAG_ORIENTATION, 1), 1, 8);
  }

  StatusOr<ImageView> ReadPixels(const Box& box, Scratch& scratch) override {
    HR_RETURN_IF_ERROR(MeasureParts());
    const size_t count = static_cast<size_t>(size_.height) * size_.width;
    uint8_t* pixels = scratch.Reserve(count * PixelBytes());
    if (model_ == PHOTOMETRIC_YCBCR) {
      HR_RETURN_IF_ERROR(ReadYCbCr(pixels, count));
    } else if (keeps_values_) {
      HR_RETURN_IF_ERROR(ReadParts(pixels));
      ToGrayLevels(pixels, count);
      return ImageView::Packed(pixels, size_).Crop(box);
    } else {
      HR_RETURN_IF_ERROR(ReadParts(pixels));
      ToRgb(pixels, count);
    }
    return CropDecodedRgb(pixels, size_, box);
  }

 private:
  static constexpr int kSamplesMax = 6;

  // Sets how many of a pixel's samples make its colour, or says why none do.
  Status ChooseSamples() {
    const auto type = file_.Tag<uint16_t>(TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
    if (type != SAMPLEFORMAT_UINT && type != SAMPLEFORMAT_VOID) {
      return DataError("a TIFF of ", type == SAMPLEFORMAT_INT ? "signed" : "floating-point",
                       " numbers is not supported, as it does not say which value is white");
    }
    uint16_t extras = 0;
    const uint16_t* kinds = nullptr;
    TIFFGetField(file_.get(), TIFFTAG_EXTRASAMPLES, &extras, &kinds);
    const uint16_t extra = extras > 0 ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
    if (model_ == PHOTOMETRIC_RGB) {
      used_ = extra == EXTRASAMPLE_ASSOCALPHA && samples_ > 3 ? 4 : 3;
    } else if (model_ == PHOTOMETRIC_YCBCR) {
      used_ = 3;
    } else if (model_ == PHOTOMETRIC_SEPARATED) {
      used_ = 4;
    } else if (model_ > PHOTOMETRIC_PALETTE) {
      return DataError("a TIFF with the photometric interpretation ", model_,
                       " is not supported, only gray, palette, RGB, CMYK and YCbCr");
    }
    // Gray with further bands is a measurement, of which the first band is not the picture.
    const int samples_max = used_ > 1 ? kSamplesMax : extra == EXTRASAMPLE_UNSPECIFIED ? 1 : 2;
    const bool is_deep = (bits_ == 12 || bits_ == 16) && model_ != PHOTOMETRIC_PALETTE;
    const bool is_packed = (bits_ == 1 || bits_ == 2 || bits_ == 4) && used_ == 1;
    if (samples_ >= used_ && samples_ <= samples_max && (bits_ == 8 || is_deep || is_packed)) {
      return {};
    }
    return UnsupportedSamples();
  }

  // Likewise for a mask, which keeps all samples.
  Status ChooseValueType() {
    const auto type = file_.Tag<uint16_t>(TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
    const char* kind = type == SAMPLEFORMAT_UINT || type == SAMPLEFORMAT_VOID ? "uint"
                       : type == SAMPLEFORMAT_INT                             ? "int"
                       : type == SAMPLEFORMAT_IEEEFP                          ? "float"
                                                                              : "";
    std::optional<DType> dtype = DTypeNamed(absl::StrCat(kind, bits_));
    if (type == SAMPLEFORMAT_UINT && samples_ == 1) {
      if (bits_ == 1 || bits_ == 2 || bits_ == 4) dtype = DType::kUint8;
      if (bits_ == 1 && model_ != PHOTOMETRIC_PALETTE) dtype = DType::kBool;
      if (bits_ == 12) dtype = DType::kUint16;
    }
    if (!dtype || samples_ < 1 || samples_ > kSamplesMax) return UnsupportedSamples();
    value_type_ = *dtype;
    used_ = samples_;
    size_.channels = samples_ * static_cast<int>(ItemSize(value_type_));
    return {};
  }

  Status UnsupportedSamples() const {
    return DataError("a TIFF with ", samples_, " samples of ", bits_,
                     " bits in a pixel and the photometric interpretation ", model_,
                     " is not supported");
  }

  size_t PixelBytes() const {
    if (keeps_values_) return size_.channels;
    return used_ == 4 || model_ == PHOTOMETRIC_YCBCR ? 4 : 3;
  }

  // A part is a tile or a strip. A tile may be larger than the image.
  Status MeasureParts() {
    is_tiled_ = TIFFIsTiled(file_.get()) != 0;
    part_height_ =
        is_tiled_ ? file_.Tag<uint32_t>(TIFFTAG_TILELENGTH, 0)
                  : std::min<uint32_t>(size_.height, file_.Tag(TIFFTAG_ROWSPERSTRIP, UINT32_MAX));
    part_width_ = is_tiled_ ? file_.Tag<uint32_t>(TIFFTAG_TILEWIDTH, 0) : size_.width;
    const size_t pixels = part_height_ * part_width_;
    if (pixels > 0 && std::cmp_less_equal(pixels, part_pixels_max_) &&
        file_.Tag<uint32_t>(TIFFTAG_TILEDEPTH, 1) == 1) {
      return {};
    }
    return DataError("a TIFF's tiles of ", part_height_, " by ", part_width_,
                     " are damaged, or larger than max_pixels allows");
  }

  Status ReadYCbCr(uint8_t* pixels, size_t count) {
    auto* words = reinterpret_cast<uint32_t*>(pixels);
    std::fill_n(words, count, 0);
    // Asked for the file's own orientation, it leaves the rows as they are stored.
    if (!TIFFReadRGBAImageOriented(file_.get(), size_.width, size_.height, words,
                                   FindOrientation({}, true), /*stop_on_error=*/1)) {
      return file_.Failure();
    }
    for (size_t i = 0; i < count; ++i) {
      const uint32_t word = words[i];
      for (int c = 0; c < 3; ++c) *pixels++ = static_cast<uint8_t>(word >> 8 * c);
    }
    return {};
  }

  // Gives each pixel the samples that are used, a byte each unless they are a mask's.
  Status ReadParts(uint8_t* pixels) {
    const int interleaved = has_planes_ ? 1 : samples_;
    const size_t row_bytes = (part_width_ * interleaved * bits_ + 7) / 8;
    // Zeroed, since a codec may leave some rows of a damaged part as they are.
    const std::unique_ptr<uint8_t, void (*)(void*)> part(
        static_cast<uint8_t*>(std::calloc(part_height_, row_bytes)), std::free);
    if (!part) throw std::bad_alloc();
    const size_t height = size_.height;
    const size_t width = size_.width;
    const size_t value_bytes = ItemSize(value_type_);
    for (int plane = 0; plane < (has_planes_ ? used_ : 1); ++plane) {
      for (size_t top = 0; top < height; top += part_height_) {
        const size_t rows = std::min(part_height_, height - top);
        for (size_t left = 0; left < width; left += part_width_) {
          HR_RETURN_IF_ERROR(ReadPart(plane, top, left, part.get(),
                                      (is_tiled_ ? part_height_ : rows) * row_bytes));
          for (size_t y = 0; y < rows; ++y) {
            Unpack(part.get() + y * row_bytes, std::min(part_width_, width - left),
                   pixels + ((top + y) * width + left) * PixelBytes() + plane * value_bytes);
          }
        }
      }
    }
    return {};
  }

  Status ReadPart(int plane, size_t top, size_t left, uint8_t* to, size_t bytes) {
    TIFF* tiff = file_.get();
    const auto wanted = static_cast<tmsize_t>(bytes);
    const tmsize_t read =
        is_tiled_
            ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, left, top, 0, plane), to, wanted)
            : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane), to, wanted);
    return read == wanted ? Status() : file_.Failure();
  }

  // For a mask's samples of more than 8 bits.
  void UnpackWide(const uint8_t* row, size_t columns, uint8_t* to) const {
    if (bits_ == 12) {
      for (size_t x = 0; x < columns; ++x) {
        uint16_t value = 0;
        for (size_t i = 3 * x; i < 3 * x + 3; ++i) value = value << 4 | PackedSample(row, i, 4);
        std::memcpy(to + x * sizeof value, &value, sizeof value);
      }
    } else if (has_planes_) {
      const size_t bytes = bits_ / 8;
      for (size_t x = 0; x < columns; ++x)
        std::memcpy(to + x * PixelBytes(), row + x * bytes, bytes);
    } else {
      std::memcpy(to, row, columns * PixelBytes());
    }
  }

  // Of a picture's samples of more than 8 bits, the upper 8 are kept.
  void Unpack(const uint8_t* row, size_t columns, uint8_t* to) const {
    if (keeps_values_ && bits_ > 8) return UnpackWide(row, columns, to);
    const size_t from_step = has_planes_ ? 1 : samples_;
    const size_t to_step = PixelBytes();
    const auto copy = [&, used = has_planes_ ? 1 : used_](auto sample_at) {
      for (int c = 0; c < used; ++c) {
        for (size_t x = 0; x < columns; ++x) to[x * to_step + c] = sample_at(x * from_step + c);
      }
    };
    if (bits_ == 8 && from_step == to_step) {
      std::memcpy(to, row, columns * to_step);
    } else if (bits_ == 8) {
      copy([row](size_t i) { return row[i]; });
    } else if (bits_ == 16) {  // libtiff has put them in this machine's order.
      copy([row](size_t i) { return reinterpret_cast<const uint16_t*>(row)[i] >> 8; });
    } else if (bits_ == 12) {
      copy([row](size_t i) {
        return PackedSample(row, 3 * i, 4) << 4 | PackedSample(row, 3 * i + 1, 4);
      });
    } else {
      copy([row, bits = bits_](size_t i) { return PackedSample(row, i, bits); });
    }
  }

  void ToRgb(uint8_t* pixels, size_t count) const {
    if (used_ == 1) {
      const Palette palette = PaletteOfFile();
      for (uint8_t* pixel = pixels; count-- > 0; pixel += 3)
        std::memcpy(pixel, &palette[*pixel], 3);
    } else if (model_ == PHOTOMETRIC_SEPARATED) {
      for (size_t i = 0; i < 4 * count; ++i) pixels[i] = ~pixels[i];
      InvertedCmykToRgbInPlace(pixels, count);
    } else if (used_ == 4) {  // The colours have been multiplied by alpha.
      for (const uint8_t* from = pixels; count-- > 0; from += 4) {
        const int alpha = from[3];
        for (int c = 0; c < 3; ++c) *pixels++ = alpha ? std::min(from[c] * 255 / alpha, 255) : 0;
      }
    }
  }

  // As in Pillow, a mask's gray of up to 8 bits runs from black to white, which is true or 255.
  void ToGrayLevels(uint8_t* values, size_t count) const {
    const bool is_bool = value_type_ == DType::kBool;
    if (samples_ > 1 || model_ > PHOTOMETRIC_MINISBLACK) return;
    if (!is_bool && value_type_ != DType::kUint8) return;
    const Palette palette = PaletteOfFile();
    for (size_t i = 0; i < count; ++i) values[i] = palette[values[i]][0] >> (is_bool ? 7 : 0);
  }

  Palette PaletteOfFile() const {
    const int bits = std::min(bits_, 8);
    Palette palette = GrayPalette(bits);
    if (model_ == PHOTOMETRIC_MINISWHITE)
      std::reverse(palette.data(), palette.data() + (1 << bits));
    const uint16_t* maps[3] = {};
    if (model_ == PHOTOMETRIC_PALETTE &&
        TIFFGetField(file_.get(), TIFFTAG_COLORMAP, &maps[0], &maps[1], &maps[2])) {
      for (int i = 0; i < 1 << bits; ++i) {
        for (int c = 0; c < 3; ++c) palette[i][c] = maps[c][i] >> 8;
      }
    }
    return palette;
  }

  const int64_t part_pixels_max_;
  TiffFile file_;
  ImageSize size_;
  int model_ = 0;  // The photometric interpretation.
  int bits_ = 0;
  int samples_ = 0;  // In a pixel.
  int used_ = 1;
  DType value_type_ = DType::kUint8;
  bool keeps_values_ = false;
  bool has_planes_ = false;
  bool is_tiled_ = false;
  size_t part_height_ = 0;
  size_t part_width_ = 0;
};

}  // namespace

std::unique_ptr<ImageDecoder> NewTiffDecoder(int64_t part_pixels_max) {
  return std::make_unique<TiffDecoder>(part_pixels_max);
}

}  // namespace headrace
