#include "headrace/media/image_orientation.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <utility>

namespace headrace {
namespace {

using std::endian;
using std::string_view_literals::operator""sv;

constexpr std::string_view kExifPrefix = "Exif\0\0"sv;

// As much of the range as there is. With this and NumberAt, no offset in a file needs checking.
std::string_view Part(std::string_view bytes, size_t offset, size_t size) {
  return bytes.substr(std::min(offset, bytes.size()), size);
}

// Zero if the number is cut off.
size_t NumberAt(std::string_view bytes, size_t offset, size_t size, endian order) {
  const std::string_view digits = Part(bytes, offset, size);
  if (digits.size() < size) return 0;
  size_t number = 0;
  for (size_t i = 0; i < size; ++i) {
    const char digit = digits[order == endian::big ? i : size - 1 - i];
    number = number << 8 | static_cast<unsigned char>(digit);
  }
  return number;
}

std::string_view FindInJpeg(std::string_view file) {
  constexpr size_t kStartOfScan = 0xda;
  constexpr size_t kApp1 = 0xe1;
  for (size_t at = 2; (at = file.find('\xff', at)) != std::string_view::npos; ++at) {
    const size_t marker = NumberAt(file, at + 1, 1, endian::big);
    if (marker == kStartOfScan) break;
    const bool has_length = marker > 1 && marker != 0xff && (marker < 0xd0 || marker > 0xd9);
    if (!has_length) continue;
    const size_t length = NumberAt(file, at + 2, 2, endian::big);  // It counts itself.
    const std::string_view segment = Part(Part(file, at + 2, length), 2, length);
    if (marker == kApp1 && segment.starts_with(kExifPrefix)) return segment;
    at += 1 + length;
  }
  return {};
}

std::string_view FindInPng(std::string_view file) {
  for (size_t at = 8; at < file.size() && Part(file, at + 4, 4) != "IEND";) {
    const size_t length = NumberAt(file, at, 4, endian::big);
    if (Part(file, at + 4, 4) == "eXIf") return Part(file, at + 8, length);
    at += 12 + length;
  }
  return {};
}

std::string_view FindInWebp(std::string_view file) {
  for (size_t at = 12; at < file.size();) {
    const size_t length = NumberAt(file, at + 4, 4, endian::little);
    if (Part(file, at, 4) == "EXIF") return Part(file, at + 8, length);
    at += 8 + length + length % 2;
  }
  return {};
}

// EXIF data is laid out as a TIFF file, whose first directory describes the main image.
size_t OrientationTag(std::string_view tiff) {
  constexpr size_t kOrientation = 0x112;
  constexpr size_t kShort = 3;
  constexpr size_t kLong = 4;
  constexpr size_t kEntryBytes = 12;
  if (!tiff.starts_with("II*\0"sv) && !tiff.starts_with("MM\0*"sv)) return 0;
  const endian order = tiff[0] == 'M' ? endian::big : endian::little;
  const size_t directory = NumberAt(tiff, 4, 4, order);
  const size_t entries = NumberAt(tiff, directory, 2, order);
  for (size_t i = 0; i < entries; ++i) {
    const std::string_view entry = Part(tiff, directory + 2 + i * kEntryBytes, kEntryBytes);
    if (entry.size() < kEntryBytes) break;
    if (NumberAt(entry, 0, 2, order) != kOrientation) continue;
    const size_t type = NumberAt(entry, 2, 2, order);
    if ((type != kShort && type != kLong) || NumberAt(entry, 4, 4, order) != 1) break;
    return NumberAt(entry, 8, type == kShort ? 2 : 4, order);
  }
  return 0;
}

// A transposed image is read across its rows. Strips this wide keep those rows in the cache.
constexpr int kStripWidth = 64;

// The result's pixel (y, x) comes from `first + y * down_bytes + x * right_bytes`. A `kChannels` of
// zero stands for those of `size`.
template <int kChannels>
void Gather(const uint8_t* first, ptrdiff_t down_bytes, ptrdiff_t right_bytes, ImageSize size,
            uint8_t* result) {
  const int channels = kChannels > 0 ? kChannels : size.channels;
  for (int left = 0; left < size.width; left += kStripWidth) {
    const int right = std::min(left + kStripWidth, size.width);
    for (int y = 0; y < size.height; ++y) {
      const uint8_t* from = first + y * down_bytes;
      uint8_t* to = result + y * RowBytes(size);
      for (int x = left; x < right; ++x) {
        std::memcpy(to + x * channels, from + x * right_bytes, channels);
      }
    }
  }
}

}  // namespace

int ReadExifOrientation(std::string_view file) {
  std::string_view exif;
  if (file.starts_with("\xff\xd8")) exif = FindInJpeg(file);
  if (file.starts_with("\x89PNG")) exif = FindInPng(file);
  if (file.starts_with("RIFF")) exif = FindInWebp(file);
  // Only JPEG calls for the prefix, but some programs write it in the other formats too.
  if (exif.starts_with(kExifPrefix)) exif.remove_prefix(kExifPrefix.size());
  const size_t orientation = OrientationTag(exif);
  return orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : 1;
}

Orientation::Orientation(int exif)
    : mirrors_rows_(exif == 3 || exif == 4 || exif == 6 || exif == 7),
      mirrors_columns_(exif == 2 || exif == 3 || exif == 7 || exif == 8),
      transposes_(exif >= 5) {}

ImageSize Orientation::UprightSize(const ImageSize& stored) const {
  return transposes_ ? ImageSize{stored.width, stored.height, stored.channels} : stored;
}

Box Orientation::StoredBox(const Box& upright, const ImageSize& stored) const {
  Box box = upright;
  if (transposes_) std::swap(box.rows, box.columns);
  if (mirrors_rows_) box.rows = box.rows.Mirrored(stored.height);
  if (mirrors_columns_) box.columns = box.columns.Mirrored(stored.width);
  return box;
}

Point Orientation::StoredCorner(const ImageSize& stored) const {
  const Point corner{mirrors_rows_ ? stored.height : 0, mirrors_columns_ ? stored.width : 0};
  return transposes_ ? Point{corner.column, corner.row} : corner;
}

ImageView Orientation::TurnUpright(const ImageView& stored, Scratch& scratch) const {
  const auto [height, width, channels] = stored.size;
  const uint8_t* first = stored.Row(mirrors_rows_ ? height - 1 : 0);
  if (mirrors_columns_) first += (width - 1) * channels;
  ptrdiff_t down_bytes = static_cast<ptrdiff_t>(stored.stride_bytes) * (mirrors_rows_ ? -1 : 1);
  ptrdiff_t right_bytes = mirrors_columns_ ? -channels : channels;
  if (transposes_) std::swap(down_bytes, right_bytes);

  const ImageSize size = UprightSize(stored.size);
  uint8_t* result = scratch.Reserve(PackedBytes(size));
  const auto gather = channels == 1 ? Gather<1> : channels == 3 ? Gather<3> : Gather<0>;
  gather(first, down_bytes, right_bytes, size, result);
  return ImageView::Packed(result, size);
}

}  // namespace headrace
