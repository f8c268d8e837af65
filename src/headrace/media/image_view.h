// The small types that the image kernels pass to each other.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace headrace {

// Bounds on an image that is read. They keep filter tables small and their sums within 64 bits.
inline constexpr int kInputSideMax = 1 << 20;
// Bounds on an image that an operation makes.
inline constexpr int kOutputSideMax = 1 << 15;
inline constexpr int64_t kOutputPixelsMax = int64_t{1} << 28;

struct ImageSize {
  int height = 0;
  int width = 0;
  int channels = 0;

  friend bool operator==(const ImageSize&, const ImageSize&) = default;
};

// The indices [begin, begin + length) along one axis.
struct Interval {
  int begin = 0;
  int length = 0;

  int end() const { return begin + length; }
  // The same pixels, counted from the other end of an axis of length `size`.
  Interval Mirrored(int size) const { return {size - end(), length}; }
  friend bool operator==(const Interval&, const Interval&) = default;
};

// A corner of pixels. (0, 0) is the top left one of an image.
struct Point {
  int row = 0;
  int column = 0;
};

struct Box {
  Interval rows;
  Interval columns;

  friend bool operator==(const Box&, const Box&) = default;
};

inline Box WholeBox(const ImageSize& size) { return {{0, size.height}, {0, size.width}}; }
inline size_t RowBytes(const ImageSize& size) {
  return static_cast<size_t>(size.width) * size.channels;
}
inline size_t PackedBytes(const ImageSize& size) { return RowBytes(size) * size.height; }

// Borrowed 8-bit pixels with interleaved channels.
struct ImageView {
  const uint8_t* data = nullptr;
  ImageSize size;
  size_t stride_bytes = 0;

  static ImageView Packed(const uint8_t* data, const ImageSize& size) {
    return {data, size, RowBytes(size)};
  }
  const uint8_t* Row(int y) const { return data + y * stride_bytes; }
  ImageView Crop(const Box& box) const {
    return {Row(box.rows.begin) + box.columns.begin * size.channels,
            {box.rows.length, box.columns.length, size.channels},
            stride_bytes};
  }
};

// A thread keeps a Scratch of up to this size, about 5 million RGB pixels, for its next image.
inline constexpr size_t kScratchKeptBytesMax = size_t{16} << 20;

// Memory that is used for one image after another.
class Scratch {
 public:
  // So many bytes after the room may be read and written, so that a kernel can use whole vectors.
  static constexpr size_t kSlackBytes = 64;

  // Returns uninitialised room and invalidates the earlier contents. Throws std::bad_alloc.
  uint8_t* Reserve(size_t bytes) {
    if (data_ == nullptr || bytes > capacity_bytes_) {
      data_.reset();
      data_ = std::make_unique_for_overwrite<uint8_t[]>(bytes + kSlackBytes);
      capacity_bytes_ = bytes;
    }
    return data_.get();
  }

  void ReleaseIfOver(size_t bytes) {
    if (capacity_bytes_ > bytes) data_.reset();
  }

 private:
  std::unique_ptr<uint8_t[]> data_;
  size_t capacity_bytes_ = 0;  // Of `data_`, unless that is null.
};

// An image is in the first, or elsewhere. Its successor is written to the second, and they swap.
using ScratchPair = std::array<Scratch, 2>;

}  // namespace headrace
