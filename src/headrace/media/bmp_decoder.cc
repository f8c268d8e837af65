// Windows and OS/2 bitmaps. Debian's small libraries read no run-length coding, so this does it
// all.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "headrace/media/image_decoder.h"
#include "headrace/media/image_rows.h"

namespace headrace {
namespace {

Status TruncatedBmp() { return DataError("truncated BMP: the file ends before the image"); }

class BmpDecoder final : public ImageDecoder {
 public:
  const char* format() const override { return "BMP"; }
  void KeepStoredValues() override { keeps_values_ = true; }
  DType value_type() const override { return is_bilevel_ ? DType::kBool : DType::kUint8; }

  StatusOr<ImageSize> ReadHeader(std::string_view bytes, int channels) override {
    file_ = AsBytes(bytes);
    const size_t header_bytes = NumberAt(kHeaderAt, 4);
    if (file_.size() < kHeaderAt + std::max<size_t>(header_bytes, 4)) return TruncatedBmp();
    const bool is_os2 = header_bytes == 12;
    if (!is_os2 && (header_bytes < 40 || header_bytes > 124)) {
      return DataError("a BMP with a header of ", header_bytes, " bytes is not supported");
    }
    const auto width = static_cast<int32_t>(NumberAt(18, is_os2 ? 2 : 4));
    const auto height = static_cast<int32_t>(is_os2 ? NumberAt(20, 2) : NumberAt(22, 4));
    if (width <= 0 || height == 0 || height == INT32_MIN) {
      return DataError("damaged BMP: its size is ", height, " by ", width);
    }
    size_ = {std::abs(height), width, channels == 1 ? 1 : 3};
    is_top_down_ = height < 0;
    bits_ = static_cast<int>(NumberAt(is_os2 ? 24 : 28, 2));
    compression_ = is_os2 ? kNone : NumberAt(30, 4);
    HR_RETURN_IF_ERROR(CheckLayout());

    size_t end = kHeaderAt + header_bytes;
    if (bits_ <= 8) {
      end = ReadPalette(end, is_os2 ? 0 : NumberAt(46, 4), is_os2 ? 3 : 4);
      if (keeps_values_) KeepIndices();
    } else if (compression_ == kMasks) {
      end = std::max(end, kMasksAt + 12);
    }
    // Some writers leave the offset out, or forget the palette in it.
    const size_t offset = NumberAt(10, 4);
    const size_t start = offset <= kHeaderAt + header_bytes ? end : offset;
    if (start > file_.size()) return TruncatedBmp();
    data_ = file_.subspan(start);
    return size_;
  }

  StatusOr<ImageView> ReadPixels(const Box& box, Scratch& scratch) override {
    const bool has_runs = compression_ == kRuns8 || compression_ == kRuns4;
    const size_t row_bits = static_cast<size_t>(size_.width) * bits_;
    const size_t stride_bytes = (row_bits + 31) / 32 * 4;
    if (!has_runs && data_.size() < stride_bytes * (size_.height - 1) + (row_bits + 7) / 8) {
      return TruncatedBmp();
    }
    rgb_ = scratch.Reserve(PackedBytes({size_.height, size_.width, 3}));
    if (has_runs) HR_RETURN_IF_ERROR(ReadRuns());
    const Interval rows = is_top_down_ ? box.rows : box.rows.Mirrored(size_.height);
    for (int y = rows.begin; !has_runs && y < rows.end(); ++y) {
      ReadRow(&data_[y * stride_bytes], RowOfImage(y));
    }
    return CropDecodedRgb(rgb_, size_, box);
  }

 private:
  static constexpr size_t kHeaderAt = 14;
  static constexpr size_t kMasksAt = 54;
  static constexpr uint32_t kNone = 0, kRuns8 = 1, kRuns4 = 2, kMasks = 3;

  // Zero if the number is cut off.
  uint32_t NumberAt(size_t offset, size_t bytes) const {
    return offset + bytes > file_.size() ? 0 : LittleEndian(&file_[offset], bytes);
  }

  static uint32_t LittleEndian(const uint8_t* digits, size_t bytes) {
    uint32_t number = 0;
    while (bytes-- > 0) number = number << 8 | digits[bytes];
    return number;
  }

  Status CheckLayout() const {
    const bool has_palette = bits_ == 1 || bits_ == 2 || bits_ == 4 || bits_ == 8;
    const bool has_colours = bits_ == 16 || bits_ == 24 || bits_ == 32;
    if ((compression_ == kNone && (has_palette || has_colours)) ||
        (compression_ == kRuns8 && bits_ == 8) || (compression_ == kRuns4 && bits_ == 4) ||
        (compression_ == kMasks && has_colours)) {
      return {};
    }
    return DataError("a BMP with ", bits_, " bits a pixel and compression ", compression_,
                     " is not supported");
  }

  // Returns the palette's end. The entries that it lacks are black.
  size_t ReadPalette(size_t start, size_t colours, size_t entry_bytes) {
    if (colours == 0) colours = size_t{1} << bits_;
    for (size_t i = 0; i < std::min(colours, palette_.size()); ++i) {
      const uint32_t colour = NumberAt(start + i * entry_bytes, 3);
      for (int c = 0; c < 3; ++c) palette_[i][c] = static_cast<uint8_t>(colour >> (16 - 8 * c));
    }
    return start + colours * entry_bytes;
  }

  void KeepIndices() {
    is_bilevel_ = bits_ == 1 && palette_[0] == Colour{} && palette_[1] == Colour{255, 255, 255};
    palette_ = GrayPalette(8);
    size_.channels = 1;
  }

  // The bits of red, green and blue in a pixel.
  std::array<uint32_t, 3> Masks() const {
    const std::array given = {NumberAt(kMasksAt, 4), NumberAt(kMasksAt + 4, 4),
                              NumberAt(kMasksAt + 8, 4)};
    if (compression_ == kMasks && given != std::array<uint32_t, 3>{}) return given;
    if (bits_ == 16) return {0x7c00, 0x3e0, 0x1f};
    return kByteMasks;
  }
  static constexpr std::array<uint32_t, 3> kByteMasks = {0xff0000, 0xff00, 0xff};

  // Where the file's row `y` goes.
  uint8_t* RowOfImage(int y) const {
    return rgb_ + size_t{3} * size_.width * (is_top_down_ ? y : size_.height - 1 - y);
  }

  void ReadRow(const uint8_t* from, uint8_t* to) const {
    const size_t width = size_.width;
    const size_t step = bits_ / 8;
    const std::array<uint32_t, 3> masks = Masks();
    if (bits_ <= 8) {
      for (size_t x = 0; x < width; ++x) {
        std::memcpy(to + 3 * x, &palette_[PackedSample(from, x, bits_)], 3);
      }
    } else if (bits_ > 16 && masks == kByteMasks) {
      for (size_t x = 0; x < width; ++x, from += step) {
        *to++ = from[2];
        *to++ = from[1];
        *to++ = from[0];
      }
    } else {
      for (size_t x = 0; x < width; ++x, from += step) {
        const uint64_t pixel = LittleEndian(from, step);
        for (const uint32_t mask : masks) *to++ = mask == 0 ? 0 : (pixel & mask) * 255 / mask;
      }
    }
  }

  // Each pair of bytes is a count and what to repeat, or else zero and a command. The pixels that
  // the file passes over have the palette's first colour.
  Status ReadRuns() {
    constexpr int kEndOfRow = 0, kEndOfImage = 1, kMove = 2;
    for (size_t i = 0; i < static_cast<size_t>(size_.height) * size_.width; ++i) {
      std::memcpy(rgb_ + 3 * i, palette_.data(), 3);
    }
    int x = 0;
    int y = 0;
    const auto put = [&](uint8_t index) {
      if (x < size_.width) std::memcpy(RowOfImage(y) + 3 * x++, &palette_[index], 3);
    };
    for (size_t at = 0; y < size_.height - (x == size_.width ? 1 : 0);) {
      if (at + 2 > data_.size()) return TruncatedBmp();
      const int count = data_[at];
      const uint8_t second = data_[at + 1];
      at += 2;
      if (count > 0) {
        for (int i = 0; i < count; ++i) put(PackedSample(&second, i % (8 / bits_), bits_));
      } else if (second == kEndOfImage) {
        break;
      } else if (second == kEndOfRow) {
        x = 0;
        ++y;
      } else if (second == kMove) {
        if (at + 2 > data_.size()) return TruncatedBmp();
        x = std::min(x + data_[at], size_.width);
        y += data_[at + 1];
        at += 2;
      } else {  // That many pixels follow, in an even number of bytes.
        const size_t bytes = (second * bits_ + 7) / 8;
        if (at + bytes > data_.size()) return TruncatedBmp();
        for (int i = 0; i < second; ++i) put(PackedSample(&data_[at], i, bits_));
        at += bytes + bytes % 2;
      }
    }
    return {};
  }

  std::span<const uint8_t> file_;
  std::span<const uint8_t> data_;
  ImageSize size_;
  bool is_top_down_ = false;
  bool keeps_values_ = false;
  bool is_bilevel_ = false;
  int bits_ = 0;
  uint32_t compression_ = kNone;
  Palette palette_{};
  uint8_t* rgb_ = nullptr;
};

}  // namespace

std::unique_ptr<ImageDecoder> NewBmpDecoder() { return std::make_unique<BmpDecoder>(); }

}  // namespace headrace
