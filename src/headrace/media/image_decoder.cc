#include "headrace/media/image_decoder.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

namespace headrace {
namespace {

using std::string_view_literals::operator""sv;

bool HasAt(std::string_view bytes, size_t offset, std::string_view signature) {
  return bytes.size() >= offset && bytes.substr(offset).starts_with(signature);
}

// Names the formats that turn up in data sets, often under the name of a JPEG.
const char* UnsupportedFormat(std::string_view bytes) {
  if (bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a")) return "GIF";
  if (bytes.starts_with("BM")) return "BMP";
  if (bytes.starts_with("II*\0"sv) || bytes.starts_with("MM\0*"sv)) return "TIFF";
  if (bytes.starts_with("\xff\x0a") || HasAt(bytes, 4, "JXL ")) return "JPEG XL";
  if (bytes.starts_with("\xff\x4f\xff\x51") || HasAt(bytes, 4, "jP  ")) return "JPEG 2000";
  if (bytes.starts_with("%PDF")) return "PDF";
  if (HasAt(bytes, 4, "ftyp")) {
    // The first brand may be a general one, with the telling one among those that follow.
    for (size_t offset = 8; offset < 40; offset += 4) {
      if (HasAt(bytes, offset, "avif") || HasAt(bytes, offset, "avis")) return "AVIF";
      if (HasAt(bytes, offset, "hei") || HasAt(bytes, offset, "hev")) return "HEIC";
    }
  }
  return nullptr;
}

// Names the text that a failed download or checkout leaves in an image's place.
const char* KindOfText(std::string_view bytes) {
  const std::string start = absl::AsciiStrToLower(Piece(bytes.substr(0, 512)));
  const auto has = [&](std::string_view part) { return start.find(part) != std::string::npos; };
  if (has("<!doctype html") || has("<html")) return "an HTML page";
  if (has("<svg")) return "an SVG drawing";
  if (start.starts_with("<?xml")) return "an XML document";
  if (start.starts_with("version ") && has("git-lfs")) return "a Git LFS pointer";
  return nullptr;
}

}  // namespace

StatusOr<std::unique_ptr<ImageDecoder>> NewDecoderFor(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8\xff")) return NewJpegDecoder();
  if (bytes.starts_with("\x89PNG")) return NewPngDecoder();
  if (bytes.starts_with("RIFF") && HasAt(bytes, 8, "WEBP")) return NewWebpDecoder();
  if (bytes.empty()) return DataError("the file is empty");
  if (const char* format = UnsupportedFormat(bytes)) {
    return DataError(format, " is not supported, only JPEG, PNG and WebP");
  }
  const char* text = KindOfText(bytes);
  return DataError("not a JPEG, PNG or WebP file", text ? absl::StrCat(" but ", text) : "",
                   ": it starts with \"", absl::CHexEscape(Piece(bytes.substr(0, 16))), "\"");
}

void RgbToGrayInPlace(uint8_t* pixels, size_t count) {
  const uint8_t* rgb = pixels;
  for (size_t i = 0; i < count; ++i, rgb += 3) {
    // 0.299, 0.587 and 0.114 in 16 bits.
    pixels[i] = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + (1 << 15)) >> 16;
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
