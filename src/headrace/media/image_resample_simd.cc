// Each result row is made in two steps. Source rows are blended into one row of 16-bit values,
// which stays in the first-level cache, and then that row's columns are blended into bytes.
#include "headrace/media/image_filter.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "headrace/media/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/media/image_resample_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

// Bits after the point in a blended row: as many as the 32-bit sums of the second step allow.
constexpr int kFractionBits = 31 - 8 - Filter::kShiftMax;

// What one blended row is made from.
struct RowTaps {
  const uint8_t* first_row;
  size_t stride_bytes;
  const int16_t* weights;
  int count;
  int shift;
};

void BlendRowsPlainly(const RowTaps& taps, size_t length, int16_t* blended) {
  for (size_t x = 0; x < length; ++x) {
    int32_t sum = 1 << (taps.shift - 1);
    for (int t = 0; t < taps.count; ++t) {
      sum += taps.weights[t] * taps.first_row[t * taps.stride_bytes + x];
    }
    blended[x] = static_cast<int16_t>(sum >> taps.shift);
  }
}

#if HWY_TARGET == HWY_SCALAR

void BlendRows(const RowTaps& taps, size_t length, int16_t* blended) {
  BlendRowsPlainly(taps, length, blended);
}

class ColumnBlender {
 public:
  ColumnBlender(const Filter& filter, int channels) : filter_(filter), channels_(channels) {}

  void Blend(const int16_t* blended, uint8_t* result) const {
    const int shift = filter_.shift + kFractionBits;
    for (int x = 0; x < filter_.size(); ++x) {
      for (int c = 0; c < channels_; ++c) {
        int32_t sum = 1 << (shift - 1);
        for (int t = 0; t < filter_.count[x]; ++t) {
          sum += filter_.Weights(x)[t] * blended[(filter_.first[x] + t) * channels_ + c];
        }
        *result++ = static_cast<uint8_t>(sum >> shift);
      }
    }
  }

 private:
  const Filter& filter_;
  int channels_;
};

#else

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kBlocks = HWY_TARGET == HWY_AVX2 ? 2 : 1;  // Of 128 bits, in a vector.
constexpr hn::FixedTag<uint8_t, 16 * kBlocks> kU8;
constexpr hn::FixedTag<int16_t, 8 * kBlocks> kI16;
constexpr hn::FixedTag<int32_t, 4 * kBlocks> kI32;
constexpr size_t kI16Lanes = 8 * kBlocks;
using I16 = decltype(hn::Zero(kI16));
using I32 = decltype(hn::Zero(kI32));

// Lane i is a[2i] * b[2i] + a[2i + 1] * b[2i + 1].
HWY_INLINE I32 MultiplyPairs(I16 a, I16 b) {
  I32 second = hn::Zero(kI32);
  const I32 first = hn::ReorderWidenMulAccumulate(kI32, a, b, hn::Zero(kI32), second);
  return hn::RearrangeToOddPlusEven(first, second);
}

HWY_INLINE I32 LoadWidened(const uint8_t* bytes) {
  const hn::FixedTag<uint8_t, kI16Lanes> narrow;
  return hn::BitCast(kI32, hn::PromoteTo(kI16, hn::LoadU(narrow, bytes)));
}

// In each 32-bit lane, the upper half of `upper` and the lower half of `lower`.
HWY_INLINE I16 JoinHalves(I32 upper, I32 lower) {
  return hn::OddEven(hn::BitCast(kI16, upper), hn::BitCast(kI16, lower));
}

// kPairs is the number of pairs of taps, so that the loop over them unrolls, or 0 for any number.
template <int kPairs>
void BlendRowPairs(const RowTaps taps, size_t length, int16_t* HWY_RESTRICT blended) {
  const int pairs = kPairs > 0 ? kPairs : (taps.count + 1) / 2;
  for (size_t next = 0; next < length; next += kI16Lanes) {
    // The last vector overlaps the one before it instead of passing the end of the row.
    const size_t x = std::min(next, length - kI16Lanes);
    I32 even = hn::Set(kI32, 1 << (taps.shift - 1));
    I32 odd = even;
    HWY_UNROLL(2)
    for (int pair = 0; pair < pairs; ++pair) {
      int32_t both = 0;
      std::memcpy(&both, taps.weights + 2 * pair, sizeof(both));
      const I16 weights = hn::BitCast(kI16, hn::Set(kI32, both));
      // After an odd count comes a weight of zero, for a row that need not exist.
      const int second = std::min(2 * pair + 1, taps.count - 1);
      const I32 a = LoadWidened(taps.first_row + 2 * pair * taps.stride_bytes + x);
      const I32 b = LoadWidened(taps.first_row + second * taps.stride_bytes + x);
      even = hn::Add(even, MultiplyPairs(JoinHalves(hn::ShiftLeft<16>(b), a), weights));
      odd = hn::Add(odd, MultiplyPairs(JoinHalves(b, hn::ShiftRight<16>(a)), weights));
    }
    hn::StoreU(JoinHalves(hn::ShiftLeftSame(odd, 16 - taps.shift),  //
                          hn::ShiftRightSame(even, taps.shift)),
               kI16, blended + x);
  }
}

void BlendRows(const RowTaps& taps, size_t length, int16_t* blended) {
  if (length < kI16Lanes) return BlendRowsPlainly(taps, length, blended);
  if (taps.count <= 2) return BlendRowPairs<1>(taps, length, blended);
  if (taps.count <= 4) return BlendRowPairs<2>(taps, length, blended);
  BlendRowPairs<0>(taps, length, blended);
}

// A 128-bit block sums one pixel, a channel in each 32-bit lane. A group is four vectors of such
// sums, whose bytes then fill one vector with four consecutive pixels in each block.
class ColumnBlender {
 public:
  ColumnBlender(const Filter& filter, int channels)
      : channels_(channels),
        pairs_(filter.taps / 2),
        shift_(filter.shift + kFractionBits),
        row_bytes_(filter.size() * channels),
        groups_((filter.size() + kGroupPixels - 1) / kGroupPixels),
        offsets_(groups_ * kGroupPixels),
        weights_(groups_ * 4 * pairs_ * kI16Lanes),
        row_(groups_ * kGroupPixels * channels + 16) {
    for (int x = 0; x < filter.size(); ++x) {
      offsets_[x] = filter.first[x] * channels;
      const size_t vector = x / kGroupPixels * 4 + x % 4;
      for (int pair = 0; pair < pairs_; ++pair) {
        int16_t* block = &weights_[(vector * pairs_ + pair) * kI16Lanes + x / 4 % kBlocks * 8];
        for (int c = 0; c < 4; ++c) std::memcpy(block + 2 * c, filter.Weights(x) + 2 * pair, 4);
      }
    }
    for (int c = 0; c < channels; ++c) {
      for (int i = 0; i < 4; ++i) {
        pair_up_[4 * c + i] = static_cast<uint8_t>(2 * (i / 2 * channels + c) + i % 2);
        interleave_[i * channels + c] = static_cast<uint8_t>(4 * c + i);
      }
    }
  }

  void Blend(const int16_t* blended, uint8_t* result) {
    if (pairs_ == 1) {
      BlendPairs<1>(blended);
    } else if (pairs_ == 2) {
      BlendPairs<2>(blended);
    } else {
      BlendPairs<0>(blended);
    }
    std::memcpy(result, row_.data(), row_bytes_);
  }

 private:
  static constexpr int kGroupPixels = 4 * kBlocks;

  static HWY_INLINE I16 LoadBlocks(const int16_t* values, const int32_t* offsets) {
    const hn::Full128<int16_t> block;
#if HWY_TARGET == HWY_AVX2
    return hn::Combine(kI16, hn::LoadU(block, values + offsets[4]),
                       hn::LoadU(block, values + offsets[0]));
#else
    return hn::LoadU(block, values + offsets[0]);
#endif
  }

  template <int kPairs>
  void BlendPairs(const int16_t* blended) {
    // Copied because a store of bytes may alias any member, which would then be loaded again.
    const int pairs = kPairs > 0 ? kPairs : pairs_;
    const int channels = channels_;
    const int shift = shift_;
    const int16_t* weights = weights_.data();
    const int32_t* offsets = offsets_.data();
    uint8_t* out = row_.data();
    const I16 pair_up = hn::BitCast(kI16, hn::LoadDup128(kU8, pair_up_));
    const auto interleave = hn::LoadDup128(kU8, interleave_);
    const I32 half = hn::Set(kI32, 1 << (shift - 1));
    for (size_t left = groups_; left > 0; --left, offsets += kGroupPixels) {
      I32 bytes = hn::Zero(kI32);
      HWY_UNROLL(4)
      for (int i = 0; i < 4; ++i) {
        I32 sum = half;
        HWY_UNROLL(2)
        for (int pair = 0; pair < pairs; ++pair, weights += kI16Lanes) {
          const I16 pixels = LoadBlocks(blended + 2 * pair * channels, offsets + i);
          sum = hn::Add(
              sum, MultiplyPairs(hn::TableLookupBytes(pixels, pair_up), hn::LoadU(kI16, weights)));
        }
        bytes = hn::Or(bytes, hn::ShiftLeftSame(hn::ShiftRightSame(sum, shift), 8 * i));
      }
      const auto pixels = hn::TableLookupBytes(hn::BitCast(kU8, bytes), interleave);
      const hn::Full128<uint8_t> block;
#if HWY_TARGET == HWY_AVX2
      hn::StoreU(hn::LowerHalf(block, pixels), block, out);
      hn::StoreU(hn::UpperHalf(block, pixels), block, out + 4 * channels);
#else
      hn::StoreU(pixels, block, out);
#endif
      out += kGroupPixels * channels;
    }
  }

  int channels_;
  int pairs_;
  int shift_;
  size_t row_bytes_;
  size_t groups_;
  std::vector<int32_t> offsets_;  // Of each pixel's first tap in the blended row.
  std::vector<int16_t> weights_;  // Whole vectors, in the order of use.
  std::vector<uint8_t> row_;      // Has room for stores that pass the last pixel.

  alignas(16) uint8_t pair_up_[16] = {};     // Shuffles RGBRGB into RRGGBB, in 16-bit values.
  alignas(16) uint8_t interleave_[16] = {};  // Shuffles RRRRGGGGBBBB into RGBRGBRGBRGB.
};

#endif

void ResampleRows(const ImageView& source, const Filter& rows, const Filter& columns,
                  uint8_t* result) {
  const int channels = source.size.channels;
  const size_t length = RowBytes(source.size);
  // The slack is read by taps of weight zero, and by loads that are wider than two pixels.
  std::vector<int16_t> blended(length + columns.taps * channels + 8);
  ColumnBlender blender(columns, channels);
  for (int y = 0; y < rows.size(); ++y, result += columns.size() * channels) {
    BlendRows({source.Row(rows.first[y]), source.stride_bytes, rows.Weights(y), rows.count[y],
               rows.shift - kFractionBits},
              length, blended.data());
    blender.Blend(blended.data(), result);
  }
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(ResampleRows);

void Resample(const ImageView& source, const Filter& rows, const Filter& columns, uint8_t* result) {
  HWY_DYNAMIC_DISPATCH(ResampleRows)(source, rows, columns, result);
}

}  // namespace headrace
#endif
