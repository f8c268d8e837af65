#include "headrace/media/image_orientation.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace headrace {
namespace {

// A transposed image is read across its rows. Strips this wide keep those rows in the cache.
constexpr int kStripWidth = 64;

// The result's pixel (y, x) comes from `first + y * down_bytes + x * right_bytes`.
template <int kChannels>
void Gather(const uint8_t* first, ptrdiff_t down_bytes, ptrdiff_t right_bytes, ImageSize size,
            uint8_t* result) {
  for (int left = 0; left < size.width; left += kStripWidth) {
    const int right = std::min(left + kStripWidth, size.width);
    for (int y = 0; y < size.height; ++y) {
      const uint8_t* from = first + y * down_bytes;
      uint8_t* to = result + y * RowBytes(size);
      for (int x = left; x < right; ++x) {
        std::memcpy(to + x * kChannels, from + x * right_bytes, kChannels);
      }
    }
  }
}

}  // namespace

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

ImageView Orientation::TurnUpright(const ImageView& stored, Scratch& scratch) const {
  const auto [height, width, channels] = stored.size;
  const uint8_t* first = stored.Row(mirrors_rows_ ? height - 1 : 0);
  if (mirrors_columns_) first += (width - 1) * channels;
  ptrdiff_t down_bytes = static_cast<ptrdiff_t>(stored.stride_bytes) * (mirrors_rows_ ? -1 : 1);
  ptrdiff_t right_bytes = mirrors_columns_ ? -channels : channels;
  if (transposes_) std::swap(down_bytes, right_bytes);

  const ImageSize size = UprightSize(stored.size);
  uint8_t* result = scratch.Reserve(PackedBytes(size));
  (channels == 1 ? Gather<1> : Gather<3>)(first, down_bytes, right_bytes, size, result);
  return ImageView::Packed(result, size);
}

}  // namespace headrace
