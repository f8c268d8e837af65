#include "headrace/media/exif.h"

#include <algorithm>
#include <bit>
#include <cstddef>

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

}  // namespace

int ReadExifOrientation(std::string_view file) {
  std::string_view exif = file.starts_with("\x89PNG") ? FindInPng(file)
                          : file.starts_with("RIFF")  ? FindInWebp(file)
                                                      : FindInJpeg(file);
  // Only JPEG calls for the prefix, but some programs write it in the other formats too.
  if (exif.starts_with(kExifPrefix)) exif.remove_prefix(kExifPrefix.size());
  const size_t orientation = OrientationTag(exif);
  return orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : 1;
}

}  // namespace headrace
