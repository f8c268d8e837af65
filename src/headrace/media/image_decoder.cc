#include "headrace/media/image_decoder.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "headrace/media/file_signature.h"
#include "headrace/media/image_orientation.h"

namespace headrace {
namespace {

using std::string_view_literals::operator""sv;

// Of an ISO media file. Its first brand may be a general one, and the telling one come later.
bool HasBrand(std::string_view bytes, std::string_view brand) {
  if (!HasAt(bytes, 4, "ftyp")) return false;
  for (size_t offset = 8; offset < 40; offset += 4) {
    if (HasAt(bytes, offset, brand)) return true;
  }
  return false;
}

bool IsPnm(std::string_view bytes) {
  return bytes.size() > 2 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6' &&
         absl::ascii_isspace(bytes[2]);
}

// In either byte order, with offsets of 32 or 64 bits.
bool IsTiff(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, 4);
  return start == "II*\0"sv || start == "MM\0*"sv || start == "II+\0"sv || start == "MM\0+"sv;
}

// Names the formats that turn up in data sets, often under the name of a JPEG.
const char* UnsupportedFormat(std::string_view bytes) {
  if (bytes.starts_with("\xff\x0a") || HasAt(bytes, 4, "JXL ")) return "JPEG XL";
  if (bytes.starts_with("\xff\x4f\xff\x51") || HasAt(bytes, 4, "jP  ")) return "JPEG 2000";
  if (bytes.starts_with("%PDF")) return "PDF";
  if (HasBrand(bytes, "hei") || HasBrand(bytes, "hev")) return "HEIC";
  return nullptr;
}

}  // namespace

int ImageDecoder::FindOrientation(std::string_view bytes, bool asked) const {
  return asked ? ReadExifOrientation(bytes) : 1;
}

StatusOr<std::unique_ptr<ImageDecoder>> NewDecoderFor(std::string_view bytes, int64_t pixels_max) {
  constexpr char kFormats[] = "JPEG, PNG, WebP, AVIF, GIF, TIFF, BMP or PPM";
  // Even a tiny image may be stored in a tile of a usual size.
  const int64_t part_pixels_max = std::max<int64_t>(pixels_max, 1 << 20);
  if (bytes.starts_with("\xff\xd8\xff")) return NewJpegDecoder();
  if (bytes.starts_with("\x89PNG")) return NewPngDecoder();
  if (bytes.starts_with("RIFF") && HasAt(bytes, 8, "WEBP")) return NewWebpDecoder();
  if (HasBrand(bytes, "avif") || HasBrand(bytes, "avis")) return NewAvifDecoder(part_pixels_max);
  if (bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a")) return NewGifDecoder();
  if (IsTiff(bytes)) return NewTiffDecoder(part_pixels_max);
  if (bytes.starts_with("BM")) return NewBmpDecoder();
  if (IsPnm(bytes)) return NewPnmDecoder();
  return UnreadableFile(bytes, UnsupportedFormat(bytes), kFormats);
}

void RgbToGrayInPlace(uint8_t* pixels, size_t count) {
  const uint8_t* rgb = pixels;
  for (size_t i = 0; i < count; ++i, rgb += 3) {
    // 0.299, 0.587 and 0.114 in 16 bits.
    pixels[i] = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + (1 << 15)) >> 16;
  }
}

void InvertedCmykToRgbInPlace(uint8_t* pixels, size_t count) {
  const uint8_t* cmyk = pixels;
  for (size_t i = 0; i < count; ++i, cmyk += 4) {
    const int light = cmyk[3];
    for (int c = 0; c < 3; ++c) *pixels++ = (cmyk[c] * light + 127) / 255;
  }
}

void DropAlpha(const uint8_t* rgba, size_t count, uint8_t* rgb) {
  for (size_t i = 0; i < count; ++i, rgba += 4) {
    for (int c = 0; c < 3; ++c) *rgb++ = rgba[c];
  }
}

ImageView CropDecodedRgb(uint8_t* rgb, const ImageSize& size, const Box& box) {
  ImageView view = ImageView::Packed(rgb, {size.height, size.width, 3}).Crop(box);
  if (size.channels == 1) {
    for (int y = 0; y < view.size.height; ++y) {
      RgbToGrayInPlace(rgb + (view.Row(y) - rgb), view.size.width);
    }
    view.size.channels = 1;
  }
  return view;
}

}  // namespace headrace
