// Resample makes each result row in two steps. Source rows are blended into one row of 16-bit
// values, which stays in the first-level cache, and then that row's columns are blended into bytes.
// ResampleAndClip takes the same steps in the other order, with bytes between them.
#include "headrace/media/image_filter.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <vector>

#include "headrace/media/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/media/image_resample_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

// Bits after the point in a 16-bit value: as many as the 32-bit sums of the second step allow.
constexpr int kFractionBits = 31 - 8 - Filter::kShiftMax;

template <typename Value>
constexpr bool kIsByte = std::is_same_v<Value, uint8_t>;
template <typename Value>
constexpr int kFractionBitsOf = kIsByte<Value> ? 0 : kFractionBits;

template <typename Value>
Value Clipped(int32_t value) {
  return static_cast<Value>(std::clamp(value, 0, 255 << kFractionBitsOf<Value>));
}

// What one blended row is made from.
struct RowTaps {
  const uint8_t* first_row;
  size_t stride_bytes;
  const int16_t* weights;
  int count;
  int shift;
};

template <typename Value>
void BlendRowsPlainly(const RowTaps& taps, size_t length, Value* blended) {
  for (size_t x = 0; x < length; ++x) {
    int32_t sum = 1 << (taps.shift - 1);
    for (int t = 0; t < taps.count; ++t) {
      sum += taps.weights[t] * taps.first_row[t * taps.stride_bytes + x];
    }
    blended[x] = Clipped<Value>(sum >> taps.shift);
  }
}

#if HWY_TARGET == HWY_SCALAR

template <typename Value>
void BlendRows(const RowTaps& taps, size_t length, Value* blended) {
  BlendRowsPlainly(taps, length, blended);
}

template <typename Value>
class ColumnBlender {
 public:
  ColumnBlender(const Filter& filter, int channels) : filter_(filter), channels_(channels) {}

  void Blend(const Value* row, uint8_t* result) const {
    const int shift = filter_.shift + kFractionBitsOf<Value>;
    for (int x = 0; x < filter_.size(); ++x) {
      for (int c = 0; c < channels_; ++c) {
        int32_t sum = 1 << (shift - 1);
        for (int t = 0; t < filter_.count[x]; ++t) {
          sum += filter_.Weights(x)[t] * row[(filter_.first[x] + t) * channels_ + c];
        }
        *result++ = Clipped<uint8_t>(sum >> shift);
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
constexpr size_t kVectorBytes = 16 * kBlocks;
constexpr size_t kI16Lanes = 8 * kBlocks;
constexpr hn::FixedTag<uint8_t, kVectorBytes> kU8;
constexpr hn::FixedTag<int16_t, kI16Lanes> kI16;
constexpr hn::FixedTag<int32_t, 4 * kBlocks> kI32;
constexpr hn::Full128<uint8_t> kBlock;
using U8 = decltype(hn::Zero(kU8));
using I16 = decltype(hn::Zero(kI16));
using I32 = decltype(hn::Zero(kI32));

// Adds a[2i] * b[2i] + a[2i + 1] * b[2i + 1] to lane i, where `a` has 16-bit values.
HWY_INLINE void AddPairs(U8 a, I16 b, I32& sum) {
  I32 second = hn::Zero(kI32);
  const I32 first =
      hn::ReorderWidenMulAccumulate(kI32, hn::BitCast(kI16, a), b, hn::Zero(kI32), second);
  sum = hn::Add(sum, hn::RearrangeToOddPlusEven(first, second));
}

// Each block has the four values of that block of `a`, and then those of `b`.
HWY_INLINE I16 Narrow(I32 a, I32 b, int shift) {
  return hn::ReorderDemote2To(kI16, hn::ShiftRightSame(a, shift), hn::ShiftRightSame(b, shift));
}

HWY_INLINE void StoreValues(I16 values, int16_t* to) { hn::StoreU(values, kI16, to); }
HWY_INLINE void StoreValues(I16 values, uint8_t* to) {
  const hn::FixedTag<uint8_t, kI16Lanes> narrow;
  hn::StoreU(hn::DemoteTo(narrow, values), narrow, to);
}

// Calls `work` with the number of pairs of taps as a constant, so that loops over them unroll, or
// with 0 if there are many.
template <typename Work>
HWY_INLINE void WithPairs(int pairs, const Work& work) {
  if (pairs == 1) return work(std::integral_constant<int, 1>());
  if (pairs == 2) return work(std::integral_constant<int, 2>());
  if (pairs == 3) return work(std::integral_constant<int, 3>());
  if (pairs == 4) return work(std::integral_constant<int, 4>());
  work(std::integral_constant<int, 0>());
}

template <int kPairs, typename Value>
void BlendRowPairs(const RowTaps taps, size_t length, Value* HWY_RESTRICT blended) {
  const int pairs = kPairs > 0 ? kPairs : (taps.count + 1) / 2;
  const U8 zero = hn::Zero(kU8);
  for (size_t next = 0; next < length; next += kVectorBytes) {
    // The last vector overlaps the one before it instead of passing the end of the row.
    const size_t x = std::min(next, length - kVectorBytes);
    const I32 half = hn::Set(kI32, 1 << (taps.shift - 1));
    I32 sums[4] = {half, half, half, half};  // Each for a quarter of every block.
    HWY_UNROLL(4)
    for (int pair = 0; pair < pairs; ++pair) {
      int32_t both = 0;
      std::memcpy(&both, taps.weights + 2 * pair, sizeof(both));
      const I16 weights = hn::BitCast(kI16, hn::Set(kI32, both));
      // After an odd count comes a weight of zero, for a row that need not exist.
      const int second = std::min(2 * pair + 1, taps.count - 1);
      const U8 a = hn::LoadU(kU8, taps.first_row + 2 * pair * taps.stride_bytes + x);
      const U8 b = hn::LoadU(kU8, taps.first_row + second * taps.stride_bytes + x);
      const U8 lower = hn::InterleaveLower(kU8, a, b);
      const U8 upper = hn::InterleaveUpper(kU8, a, b);
      AddPairs(hn::InterleaveLower(kU8, lower, zero), weights, sums[0]);
      AddPairs(hn::InterleaveUpper(kU8, lower, zero), weights, sums[1]);
      AddPairs(hn::InterleaveLower(kU8, upper, zero), weights, sums[2]);
      AddPairs(hn::InterleaveUpper(kU8, upper, zero), weights, sums[3]);
    }
    const I16 lower = Narrow(sums[0], sums[1], taps.shift);
    const I16 upper = Narrow(sums[2], sums[3], taps.shift);
    StoreValues(kBlocks == 1 ? lower : hn::ConcatLowerLower(kI16, upper, lower), blended + x);
    StoreValues(kBlocks == 1 ? upper : hn::ConcatUpperUpper(kI16, upper, lower),
                blended + x + kI16Lanes);
  }
}

template <typename Value>
void BlendRows(const RowTaps& taps, size_t length, Value* blended) {
  if (length < kVectorBytes) return BlendRowsPlainly(taps, length, blended);
  WithPairs((taps.count + 1) / 2,
            [&](auto pairs) HWY_ATTR { BlendRowPairs<pairs()>(taps, length, blended); });
}

// A 128-bit block sums one pixel, a channel in each 32-bit lane. A group is four vectors of such
// sums, whose bytes then fill one vector with four consecutive pixels in each block.
template <typename Value>
class ColumnBlender {
 public:
  ColumnBlender(const Filter& filter, int channels)
      : channels_(channels),
        pairs_(filter.taps / 2),
        shift_(filter.shift + kFractionBitsOf<Value>),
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
        const int value = i / 2 * channels + c;
        if constexpr (kIsByte<Value>) {
          pair_up_[0][4 * c + i] = static_cast<uint8_t>(i % 2 == 0 ? value : kGivesZero);
          pair_up_[1][4 * c + i] = static_cast<uint8_t>(pair_up_[0][4 * c + i] + 2 * channels);
        } else {
          pair_up_[0][4 * c + i] = static_cast<uint8_t>(2 * value + i % 2);
        }
        interleave_[i * channels + c] = static_cast<uint8_t>(2 * (i % 2 * 4 + c) + i / 2);
      }
    }
  }

  void Blend(const Value* row, uint8_t* result) {
    WithPairs(pairs_, [&](auto pairs) HWY_ATTR { BlendPairs<pairs()>(row); });
    std::memcpy(result, row_.data(), row_bytes_);
  }

 private:
  static constexpr int kGroupPixels = 4 * kBlocks;
  static constexpr int kPairsInBlock = kIsByte<Value> ? 2 : 1;
  static constexpr int kGivesZero = 0x80;  // As an index of TableLookupBytesOr0, and so do more.

  static HWY_INLINE U8 LoadBlocks(const Value* values, const int32_t* offsets) {
    const auto lower = hn::LoadU(kBlock, reinterpret_cast<const uint8_t*>(values + offsets[0]));
#if HWY_TARGET == HWY_AVX2
    return hn::Combine(
        kU8, hn::LoadU(kBlock, reinterpret_cast<const uint8_t*>(values + offsets[4])), lower);
#else
    return lower;
#endif
  }

  // In each block, the bytes of `lower` are the even ones and those of `upper` the odd ones.
  static HWY_INLINE U8 JoinBytes(I16 lower, I16 upper) {
    if constexpr (kIsByte<Value>) {
      lower = hn::Min(hn::Max(lower, hn::Zero(kI16)), hn::Set(kI16, 255));
      upper = hn::Min(hn::Max(upper, hn::Zero(kI16)), hn::Set(kI16, 255));
    }
    return hn::BitCast(kU8, hn::Or(lower, hn::ShiftLeft<8>(upper)));
  }

  template <int kPairs>
  void BlendPairs(const Value* row) {
    // Copied because a store of bytes may alias any member, which would then be loaded again.
    const int pairs = kPairs > 0 ? kPairs : pairs_;
    const int channels = channels_;
    const int shift = shift_;
    const int16_t* weights = weights_.data();
    const int32_t* offsets = offsets_.data();
    uint8_t* out = row_.data();
    const U8 pair_up[2] = {hn::LoadDup128(kU8, pair_up_[0]), hn::LoadDup128(kU8, pair_up_[1])};
    const U8 interleave = hn::LoadDup128(kU8, interleave_);
    const I32 half = hn::Set(kI32, 1 << (shift - 1));
    for (size_t left = groups_; left > 0; --left, offsets += kGroupPixels) {
      I32 sums[4] = {half, half, half, half};
      HWY_UNROLL(4)
      for (int pair = 0; pair < pairs; pair += kPairsInBlock) {
        HWY_UNROLL(4)
        for (int i = 0; i < 4; ++i) {
          const U8 pixels = LoadBlocks(row + 2 * pair * channels, offsets + i);
          const int16_t* own = weights + (i * pairs + pair) * kI16Lanes;
          AddPairs(hn::TableLookupBytesOr0(pixels, pair_up[0]), hn::LoadU(kI16, own), sums[i]);
          if (kPairsInBlock == 1 || pair + 1 == pairs) continue;
          AddPairs(hn::TableLookupBytesOr0(pixels, pair_up[1]), hn::LoadU(kI16, own + kI16Lanes),
                   sums[i]);
        }
      }
      weights += 4 * pairs * kI16Lanes;
      const U8 pixels = hn::TableLookupBytes(
          JoinBytes(Narrow(sums[0], sums[1], shift), Narrow(sums[2], sums[3], shift)), interleave);
#if HWY_TARGET == HWY_AVX2
      hn::StoreU(hn::LowerHalf(kBlock, pixels), kBlock, out);
      hn::StoreU(hn::UpperHalf(kBlock, pixels), kBlock, out + 4 * channels);
#else
      hn::StoreU(pixels, kBlock, out);
#endif
      out += kGroupPixels * channels;
    }
  }

  int channels_;
  int pairs_;
  int shift_;
  size_t row_bytes_;
  size_t groups_;
  std::vector<int32_t> offsets_;  // Of each pixel's first tap in the row.
  std::vector<int16_t> weights_;  // Whole vectors, for each pixel of each group.
  std::vector<uint8_t> row_;      // Has room for stores that pass the last pixel.

  // Each shuffles two pixels of a block, RGBRGB, into the 16-bit values RRGGBB.
  alignas(16) uint8_t pair_up_[2][16] = {};
  alignas(16) uint8_t interleave_[16] = {};  // Shuffles what JoinBytes gives into RGBRGBRGBRGB.
};

#endif

// A source row for a ColumnBlender. Its slack is read by taps of weight zero, and by wide loads.
template <typename Value>
std::vector<Value> RowWithSlack(const ImageSize& size, const Filter& columns) {
  return std::vector<Value>(RowBytes(size) + columns.taps * size.channels + 16);
}

template <typename Value>
void BlendRow(const ImageView& source, const Filter& rows, int y, Value* blended) {
  BlendRows({source.Row(rows.first[y]), source.stride_bytes, rows.Weights(y), rows.count[y],
             rows.shift - kFractionBitsOf<Value>},
            RowBytes(source.size), blended);
}

void ResampleRowsFirst(const ImageView& source, const Filter& rows, const Filter& columns,
                       uint8_t* result) {
  std::vector<int16_t> blended = RowWithSlack<int16_t>(source.size, columns);
  ColumnBlender<int16_t> blender(columns, source.size.channels);
  for (int y = 0; y < rows.size(); ++y, result += columns.size() * source.size.channels) {
    BlendRow(source, rows, y, blended.data());
    blender.Blend(blended.data(), result);
  }
}

void ResampleColumnsFirst(const ImageView& source, const Filter& rows, const Filter& columns,
                          uint8_t* result) {
  thread_local Scratch scratch;
  const ImageSize size{source.size.height, columns.size(), source.size.channels};
  uint8_t* between = scratch.Reserve(PackedBytes(size));
  std::vector<uint8_t> row = RowWithSlack<uint8_t>(source.size, columns);
  ColumnBlender<uint8_t> blender(columns, size.channels);
  for (int y = 0; y < size.height; ++y) {
    // The rows of a small crop are too short and far apart for the processor to fetch by itself.
    for (size_t i = 0; y + 4 < size.height && i < RowBytes(source.size); i += 64) {
      __builtin_prefetch(source.Row(y + 4) + i);
    }
    std::memcpy(row.data(), source.Row(y), RowBytes(source.size));
    blender.Blend(row.data(), between + y * RowBytes(size));
  }
  for (int y = 0; y < rows.size(); ++y) {
    BlendRow(ImageView::Packed(between, size), rows, y, result + y * RowBytes(size));
  }
  scratch.ReleaseIfOver(kScratchKeptBytesMax);
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(ResampleRowsFirst);
HWY_EXPORT(ResampleColumnsFirst);

void Resample(const ImageView& source, const Filter& rows, const Filter& columns, uint8_t* result) {
  HWY_DYNAMIC_DISPATCH(ResampleRowsFirst)(source, rows, columns, result);
}

void ResampleAndClip(const ImageView& source, const Filter& rows, const Filter& columns,
                     uint8_t* result) {
  HWY_DYNAMIC_DISPATCH(ResampleColumnsFirst)(source, rows, columns, result);
}

}  // namespace headrace
#endif
