// Netpbm's PBM, PGM and PPM: a few numbers in text, and then the samples, in text or in binary.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "absl/strings/ascii.h"
#include "headrace/media/image_decoder.h"
#include "headrace/media/image_rows.h"

namespace headrace {
namespace {

class PnmDecoder final : public ImageDecoder {
 public:
  const char* format() const override { return name_; }
  void KeepStoredValues() override { keeps_values_ = true; }
  DType value_type() const override {
    return is_bilevel_ ? DType::kBool : top_ > UINT8_MAX ? DType::kUint16 : DType::kUint8;
  }

  // P1 to P3 are PBM, PGM and PPM in text, and P4 to P6 the same in binary.
  StatusOr<ImageSize> ReadHeader(std::string_view bytes, int channels) override {
    const int kind = bytes[1] - '1';
    name_ = std::array{"PBM", "PGM", "PPM"}[kind % 3];
    is_text_ = kind < 3;
    is_bilevel_ = kind % 3 == 0;
    samples_ = kind % 3 == 2 ? 3 : 1;
    rest_ = bytes.substr(2);
    HR_ASSIGN_OR_RETURN(const int width, NextNumber(INT32_MAX));
    HR_ASSIGN_OR_RETURN(const int height, NextNumber(INT32_MAX));
    if (!is_bilevel_) {
      HR_ASSIGN_OR_RETURN(top_, NextNumber(UINT16_MAX));
    }
    if (width == 0 || height == 0 || top_ == 0) return Damaged("its header has a zero");
    SkipComment();
    if (rest_.empty()) return Truncated();
    if (!absl::ascii_isspace(rest_[0])) return Damaged("its header has no end");
    rest_.remove_prefix(1);
    size_ = {height, width, channels == 1 ? 1 : 3};
    if (keeps_values_) size_.channels = samples_ * (top_ > UINT8_MAX ? 2 : 1);
    return size_;
  }

  StatusOr<ImageView> ReadPixels(const Box& box, Scratch& scratch) override {
    const size_t count = static_cast<size_t>(size_.width) * samples_;  // In a row.
    const size_t row_bytes = is_text_      ? count                     // At least.
                             : is_bilevel_ ? (count + 7) / 8
                                           : count * (top_ > UINT8_MAX ? 2 : 1);
    if (rest_.size() < row_bytes * size_.height) return Truncated();
    const std::span<const uint8_t> data = AsBytes(rest_);
    if (!is_text_ && top_ == UINT8_MAX && samples_ == size_.channels) {
      return ImageView::Packed(data.data(), size_).Crop(box);
    }

    if (keeps_values_) {
      uint8_t* const values = scratch.Reserve(PackedBytes(size_));
      HR_RETURN_IF_ERROR(ForEachSample(row_bytes, [this, to = values](uint16_t value) mutable {
        if (top_ > UINT8_MAX) {
          std::memcpy(to, &value, sizeof value);
          to += sizeof value;
        } else {
          *to++ = is_bilevel_ ? 1 - value : value;  // In the file, 1 is black.
        }
      }));
      return ImageView::Packed(values, size_).Crop(box);
    }
    uint8_t* const rgb = scratch.Reserve(PackedBytes({size_.height, size_.width, 3}));
    HR_RETURN_IF_ERROR(
        ForEachSample(row_bytes, [this, levels = Levels(), to = rgb](int value) mutable {
          to = std::fill_n(to, 3 / samples_, levels[std::min(value, top_)]);
        }));
    return CropDecodedRgb(rgb, size_, box);
  }

 private:
  template <typename Visit>
  Status ForEachSample(size_t row_bytes, Visit visit) {
    const size_t count = static_cast<size_t>(size_.width) * samples_;
    const uint8_t* row = AsBytes(rest_).data();
    for (int y = 0; y < size_.height; ++y, row += row_bytes) {
      for (size_t i = 0; i < count; ++i) {
        int value = 0;
        if (is_text_) {
          HR_ASSIGN_OR_RETURN(value, NextNumber(top_, is_bilevel_ ? 1 : SIZE_MAX));
        } else if (top_ > UINT8_MAX) {
          value = row[2 * i] << 8 | row[2 * i + 1];
        } else {
          value = PackedSample(row, i, is_bilevel_ ? 1 : 8);
        }
        visit(value);
      }
    }
    return {};
  }

  Status Truncated() const {
    return DataError("truncated ", name_, ": the file ends before the image");
  }
  Status Damaged(const char* how) const { return DataError("damaged ", name_, ": ", how); }

  // What each value becomes. As in a PNG, deep gray is scaled to 16 bits, and keeps the upper 8.
  std::vector<uint8_t> Levels() const {
    if (is_bilevel_) return {255, 0};
    const bool is_deep_gray = samples_ == 1 && top_ > UINT8_MAX;
    std::vector<uint8_t> levels(top_ + 1);
    for (int value = 0; value <= top_; ++value) {
      const double share = static_cast<double>(value) / top_;
      levels[value] = is_deep_gray ? std::lrint(share * 65535) >> 8 : std::lrint(share * 255);
    }
    return levels;
  }

  void SkipComment() {
    if (rest_.starts_with('#')) {
      rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
    }
  }

  StatusOr<int> NextNumber(int most, size_t digits_max = SIZE_MAX) {
    for (SkipComment(); !rest_.empty() && absl::ascii_isspace(rest_[0]); SkipComment()) {
      rest_.remove_prefix(1);
    }
    if (rest_.empty()) return Truncated();
    int64_t number = 0;
    size_t digits = 0;
    for (; digits < std::min(digits_max, rest_.size()) && absl::ascii_isdigit(rest_[digits]);
         ++digits) {
      number = 10 * number + (rest_[digits] - '0');
      if (number > most) return Damaged("a number is too large");
    }
    if (digits == 0) return Damaged("other text stands in a number's place");
    rest_.remove_prefix(digits);
    return static_cast<int>(number);
  }

  const char* name_ = "PPM";
  std::string_view rest_;
  ImageSize size_;
  bool keeps_values_ = false;
  bool is_text_ = false;
  bool is_bilevel_ = false;
  int samples_ = 1;  // In a pixel.
  int top_ = 1;      // The greatest value.
};

}  // namespace

std::unique_ptr<ImageDecoder> NewPnmDecoder() { return std::make_unique<PnmDecoder>(); }

}  // namespace headrace
