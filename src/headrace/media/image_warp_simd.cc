// A pixel is a weighted sum of 2 by 2 or 4 by 4 others: along each row, and then down. As in
// Pillow, the result is rounded down.
#include "headrace/media/image_warp_run.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "headrace/media/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/media/image_warp_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

constexpr int kPhaseBits = 10;  // Points are rounded to so many bits after the point.
constexpr int kPhases = 1 << kPhaseBits;
constexpr int kWeightBits = 14;
constexpr int kRowShift = 8;  // Makes the sum along a row fit 16 bits.
constexpr int kLastShift = 2 * kWeightBits - kRowShift;

// Four weights for each phase, and room to load a whole vector at the last.
using WeightTable = std::array<int16_t, 4 * kPhases + 4>;

// The cubic is that of Keys with a = -1, which is sharper than the one that resizing uses.
constexpr WeightTable MakeWeights(int taps) {
  WeightTable table{};
  constexpr int kWhole = 1 << kWeightBits;
  for (int phase = 0; phase < kPhases; ++phase) {
    const double t = static_cast<double>(phase) / kPhases;
    const auto round = [](double weight) { return static_cast<int>(weight * 2 * kWhole + 1) / 2; };
    int16_t* weights = &table[4 * phase];
    if (taps == 2) {
      weights[1] = round(t);
      weights[0] = kWhole - weights[1];
    } else {
      weights[0] = -round(t * (1 - t) * (1 - t));
      weights[2] = round(t * (1 + t - t * t));
      weights[3] = -round(t * t * (1 - t));
      weights[1] = kWhole - weights[0] - weights[2] - weights[3];
    }
  }
  return table;
}

template <int kTaps>
constexpr WeightTable kWeights = MakeWeights(kTaps);

// What one pixel is made from.
struct Taps {
  const uint8_t* top_left;
  const int16_t* across;
  const int16_t* down;
};

template <int kTaps>
class TapWalk {
 public:
  TapWalk(const ImageView& extended, const WarpRun& run)
      : image_(extended), x_(run.x + kToFirstTap), y_(run.y + kToFirstTap), run_(run) {}

  HWY_INLINE Taps Next() {
    const Taps taps{image_.data + (y_ >> WarpRun::kFractionBits) * image_.stride_bytes +
                        (x_ >> WarpRun::kFractionBits) * image_.size.channels,
                    WeightsAt(x_), WeightsAt(y_)};
    x_ += run_.step_x;
    y_ += run_.step_y;
    return taps;
  }

  // Whether the weights are those of a pixel's centre, which take that pixel alone.
  static bool TakeOne(const int16_t* weights) { return weights == kWeights<kTaps>.data(); }

 private:
  static constexpr int kPhaseShift = WarpRun::kFractionBits - kPhaseBits;
  static constexpr int64_t kToFirstTap = (WarpRun::kMargin + 1 - kTaps / 2) * WarpRun::kOne -
                                         WarpRun::kOne / 2 + (1 << (kPhaseShift - 1));

  static HWY_INLINE const int16_t* WeightsAt(int64_t point) {
    return &kWeights<kTaps>[4 * ((point >> kPhaseShift) & (kPhases - 1))];
  }

  const ImageView image_;
  int64_t x_;
  int64_t y_;
  const WarpRun run_;
};

#if HWY_TARGET == HWY_SCALAR

template <int kTaps>
void Interpolate(const ImageView& extended, const WarpRun& run, uint8_t* result) {
  const int channels = extended.size.channels;
  TapWalk<kTaps> walk(extended, run);
  for (int i = 0; i < run.length; ++i) {
    const Taps taps = walk.Next();
    for (int c = 0; c < channels; ++c) {
      int32_t sum = 0;
      for (int y = 0; y < kTaps; ++y) {
        const uint8_t* row = taps.top_left + y * extended.stride_bytes + c;
        int32_t row_sum = 0;
        for (int x = 0; x < kTaps; ++x) row_sum += taps.across[x] * row[x * channels];
        sum += taps.down[y] * (row_sum >> kRowShift);
      }
      *result++ = static_cast<uint8_t>(std::clamp(sum >> kLastShift, 0, 255));
    }
  }
}

#else

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kBlocks = HWY_TARGET == HWY_AVX2 ? 2 : 1;  // Of 128 bits. Each works on one pixel.
constexpr hn::FixedTag<uint8_t, 16 * kBlocks> kBytes;
constexpr hn::Repartition<int16_t, decltype(kBytes)> kShorts;
constexpr hn::Repartition<int32_t, decltype(kBytes)> kSums;
using Bytes = decltype(hn::Zero(kBytes));
using Sums = decltype(hn::Zero(kSums));

// Takes both as 16-bit lanes, multiplies them, and adds neighbours.
template <typename Values>
HWY_INLINE Sums Weigh(Values values, Sums weights) {
  Sums odd = hn::Zero(kSums);
  const Sums even = hn::ReorderWidenMulAccumulate(
      kSums, hn::BitCast(kShorts, values), hn::BitCast(kShorts, weights), hn::Zero(kSums), odd);
  return hn::RearrangeToOddPlusEven(even, odd);
}

// `second` is for the second block, where there is one.
HWY_INLINE Bytes LoadBlocks(const void* first, [[maybe_unused]] const void* second) {
  const hn::Full128<uint8_t> block;
  const auto lower = hn::LoadU(block, static_cast<const uint8_t*>(first));
#if HWY_TARGET == HWY_AVX2
  return hn::Combine(kBytes, hn::LoadU(block, static_cast<const uint8_t*>(second)), lower);
#else
  return lower;
#endif
}

// For 1 to 4 channels, the byte shuffles of Interpolate.
struct Shuffles {
  // Puts a channel of two neighbouring pixels, widened, in each 32-bit lane.
  alignas(16) uint8_t pairs[2][16];
  alignas(16) uint8_t pack[16];  // Closes the gaps between pixels of four bytes.
};

constexpr Shuffles MakeShuffles(int channels) {
  Shuffles shuffles{};
  for (int i = 0; i < 16; ++i) {
    for (int pair = 0; pair < 2; ++pair) {
      shuffles.pairs[pair][i] = i % 2 == 1 ? 0x80 : (2 * pair + i / 2 % 2) * channels + i / 4;
    }
    shuffles.pack[i] = (i / channels * 4 + i % channels) % 16;
  }
  return shuffles;
}

constexpr std::array kShuffles = {MakeShuffles(1), MakeShuffles(2), MakeShuffles(3),
                                  MakeShuffles(4)};

// Result byte i is the weighted sum of the bytes first[i], first[i + spacing] and so on.
template <int kTaps>
void FilterBytes(const uint8_t* first, size_t spacing, const int16_t* weights, size_t length,
                 uint8_t* result) {
  const Sums pairs = hn::BitCast(kSums, LoadBlocks(weights, weights));
  const Sums pair_weights[] = {hn::Broadcast<0>(pairs), hn::Broadcast<1>(pairs)};
  const hn::Rebind<uint8_t, decltype(kShorts)> narrow;
  for (size_t i = 0; i < length; i += hn::Lanes(narrow)) {
    Sums even = hn::Zero(kSums);
    Sums odd = even;
    HWY_UNROLL(2)
    for (int pair = 0; pair < kTaps / 2; ++pair) {
      const uint8_t* bytes = first + i + 2 * pair * spacing;
      const auto a = hn::PromoteTo(kShorts, hn::LoadU(narrow, bytes));
      const auto b = hn::PromoteTo(kShorts, hn::LoadU(narrow, bytes + spacing));
      const auto b_up = hn::BitCast(kShorts, hn::ShiftLeft<16>(hn::BitCast(kSums, b)));
      const auto a_down = hn::BitCast(kShorts, hn::ShiftRight<16>(hn::BitCast(kSums, a)));
      even = hn::Add(even, Weigh(hn::OddEven(b_up, a), pair_weights[pair]));
      odd = hn::Add(odd, Weigh(hn::OddEven(b, a_down), pair_weights[pair]));
    }
    const auto levels = hn::OddEven(hn::BitCast(kShorts, hn::ShiftLeft<16 - kWeightBits>(odd)),
                                    hn::BitCast(kShorts, hn::ShiftRight<kWeightBits>(even)));
    hn::StoreU(hn::DemoteTo(narrow, levels), narrow, result + i);
  }
}

// Does a run that follows a row or lies between two, as in a shift or a horizontal shear. All its
// pixels then have the same weights. False for any other run.
template <int kTaps>
bool InterpolateOneWay(const ImageView& extended, const WarpRun& run, uint8_t* result) {
  if (run.step_x != WarpRun::kOne || run.step_y != 0) return false;
  const Taps taps = TapWalk<kTaps>(extended, run).Next();
  const bool across = TapWalk<kTaps>::TakeOne(taps.down);
  if (!across && !TapWalk<kTaps>::TakeOne(taps.across)) return false;
  const size_t channels = extended.size.channels;
  const size_t to_center = (kTaps / 2 - 1) * (across ? extended.stride_bytes : channels);
  FilterBytes<kTaps>(taps.top_left + to_center, across ? channels : extended.stride_bytes,
                     across ? taps.across : taps.down, run.length * channels, result);
  return true;
}

template <int kTaps>
void Interpolate(const ImageView& extended, const WarpRun& run, uint8_t* result) {
  if (InterpolateOneWay<kTaps>(extended, run, result)) return;
  const int channels = extended.size.channels;
  const size_t stride = extended.stride_bytes;
  const Shuffles& shuffles = kShuffles[channels - 1];
  const Bytes first_pair = hn::LoadDup128(kBytes, shuffles.pairs[0]);
  const Bytes second_pair = hn::LoadDup128(kBytes, shuffles.pairs[1]);
  const hn::Rebind<uint8_t, decltype(kSums)> narrow;
  const auto pack = hn::Load(narrow, shuffles.pack);

  const auto write = [&](const Taps& a, const Taps& b) HWY_ATTR __attribute__((always_inline)) {
    const Sums across = hn::BitCast(kSums, LoadBlocks(a.across, b.across));
    const Sums down = hn::BitCast(kSums, LoadBlocks(a.down, b.down));
    Sums rows[kTaps];
    HWY_UNROLL(4)
    for (int y = 0; y < kTaps; ++y) {
      const Bytes bytes = LoadBlocks(a.top_left + y * stride, b.top_left + y * stride);
      rows[y] = Weigh(hn::TableLookupBytesOr0(bytes, first_pair), hn::Broadcast<0>(across));
      if constexpr (kTaps == 2) continue;
      rows[y] = hn::Add(
          rows[y], Weigh(hn::TableLookupBytesOr0(bytes, second_pair), hn::Broadcast<1>(across)));
    }
    Sums sum = hn::Zero(kSums);
    HWY_UNROLL(2)
    for (int y = 0; y < kTaps; y += 2) {
      const auto two = hn::OddEven(hn::BitCast(kShorts, hn::ShiftLeft<16 - kRowShift>(rows[y + 1])),
                                   hn::BitCast(kShorts, hn::ShiftRight<kRowShift>(rows[y])));
      sum = hn::Add(sum, Weigh(two, y == 0 ? hn::Broadcast<0>(down) : hn::Broadcast<1>(down)));
    }
    const auto levels = hn::DemoteTo(narrow, hn::ShiftRight<kLastShift>(sum));
    hn::StoreU(hn::TableLookupBytes(levels, pack), narrow, result);
    result += kBlocks * channels;
  };

  TapWalk<kTaps> walk(extended, run);
  int left = run.length;
  for (; left >= kBlocks; left -= kBlocks) {
    const Taps first = walk.Next();
    write(first, kBlocks == 2 ? walk.Next() : first);
  }
  if (left == 0) return;
  const Taps last = walk.Next();
  write(last, last);
}

#endif

void InterpolateByTaps(const ImageView& extended, const WarpRun& run, Interpolation interpolation,
                       uint8_t* result) {
  if (interpolation == Interpolation::kBicubic) return Interpolate<4>(extended, run, result);
  Interpolate<2>(extended, run, result);
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(InterpolateByTaps);

void InterpolateRun(const ImageView& extended, const WarpRun& run, Interpolation interpolation,
                    uint8_t* result) {
  HWY_DYNAMIC_DISPATCH(InterpolateByTaps)(extended, run, interpolation, result);
}

}  // namespace headrace
#endif
