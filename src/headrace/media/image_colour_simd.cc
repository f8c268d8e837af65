// All arithmetic is in 16-bit integers. A vector of bytes is worked on in two halves: its even
// lanes and its odd ones.
#include "headrace/media/image_colour.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "headrace/media/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/media/image_colour_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<uint8_t> kU8;
constexpr hn::ScalableTag<int16_t> kI16;
constexpr hn::ScalableTag<uint16_t> kU16;
constexpr size_t kLanes = hn::MaxLanes(kU8);
static_assert(kLanes <= Scratch::kSlackBytes);
using U8 = decltype(hn::Zero(kU8));
using I16 = decltype(hn::Zero(kI16));

template <typename Vector>
struct Rgb {
  Vector r, g, b;
};

HWY_INLINE I16 All(int value) { return hn::Set(kI16, static_cast<int16_t>(value)); }

HWY_INLINE I16 UpperBytes(I16 v) {
  return hn::BitCast(kI16, hn::ShiftRight<8>(hn::BitCast(kU16, v)));
}

// Join takes levels from 0 to 255.
#if HWY_TARGET == HWY_SCALAR
HWY_INLINE I16 Even(U8 v) { return hn::PromoteTo(kI16, v); }
HWY_INLINE I16 Odd(U8 v) { return Even(v); }
HWY_INLINE U8 Join(I16 even, I16 /*odd*/) { return hn::DemoteTo(kU8, even); }
#else
HWY_INLINE I16 Even(U8 v) { return hn::And(hn::BitCast(kI16, v), All(255)); }
HWY_INLINE I16 Odd(U8 v) { return UpperBytes(hn::BitCast(kI16, v)); }
HWY_INLINE U8 Join(I16 even, I16 odd) {
  return hn::BitCast(kU8, hn::Or(even, hn::ShiftLeft<8>(odd)));
}
#endif

HWY_INLINE Rgb<I16> Even(const Rgb<U8>& v) { return {Even(v.r), Even(v.g), Even(v.b)}; }
HWY_INLINE Rgb<I16> Odd(const Rgb<U8>& v) { return {Odd(v.r), Odd(v.g), Odd(v.b)}; }

// Calls `visit` with each run of kLanes RGB pixels and its first pixel's index. The last run is
// filled up with black, in a copy that is written back if the pixels are not const.
template <typename Byte, typename Visit>
HWY_INLINE void ForEachRun(std::span<Byte> pixels, Visit visit) {
  constexpr size_t kRunBytes = 3 * kLanes;
  uint8_t last[kRunBytes] = {};
  const size_t whole_bytes = pixels.size() / kRunBytes * kRunBytes;
  const std::span<Byte> rest = pixels.subspan(whole_bytes);
  std::ranges::copy(rest, last);
  for (size_t first = 0; 3 * first < pixels.size(); first += kLanes) {
    visit(3 * first < whole_bytes ? &pixels[3 * first] : last, first);
  }
  if constexpr (!std::is_const_v<Byte>) std::copy_n(last, rest.size(), rest.begin());
}

HWY_INLINE Rgb<U8> LoadRun(const uint8_t* run) {
  Rgb<U8> v;
  hn::LoadInterleaved3(kU8, run, v.r, v.g, v.b);
  return v;
}

template <typename Change>
HWY_INLINE void ChangePixels(std::span<uint8_t> pixels, const Change change) {
  ForEachRun(pixels, [&](uint8_t* run, size_t /*first*/) HWY_ATTR {
    const Rgb<U8> v = LoadRun(run);
    const Rgb<I16> even = change(Even(v));
    const Rgb<I16> odd = change(Odd(v));
    hn::StoreInterleaved3(Join(even.r, odd.r), Join(even.g, odd.g), Join(even.b, odd.b), kU8, run);
  });
}

// Pillow's (19595 r + 38470 g + 7471 b) / 65536, rounded. The weights' upper and lower bytes are
// summed apart, so that each sum fits 16 bits.
HWY_INLINE I16 Gray(const Rgb<I16>& v) {
  const auto weigh = [&](int r, int g, int b) HWY_ATTR {
    return hn::Add(hn::Add(hn::Mul(v.r, All(r)), hn::Mul(v.g, All(g))), hn::Mul(v.b, All(b)));
  };
  return UpperBytes(hn::Add(hn::Add(weigh(76, 150, 29), All(128)), UpperBytes(weigh(139, 70, 47))));
}

HWY_INLINE U8 Gray(const Rgb<U8>& v) { return Join(Gray(Even(v)), Gray(Odd(v))); }

// Gives base + factor * (level - base), rounded down and clamped.
class Blend {
 public:
  explicit Blend(float factor) {
    // Any greater factor, or any greater distance than the reach, also ends at 0 or 255.
    const double bounded = std::clamp(factor, -256.0F, 256.0F);
    const auto reach = static_cast<int>(std::ceil(256 / std::max(1.0, std::abs(bounded))));
    const auto fixed = static_cast<int32_t>(std::ceil(bounded * 65536));
    whole_ = All((fixed + 32768) >> 16);
    fraction_ = All(fixed);  // Its lower 16 bits, with a sign.
    distance_min_ = All(-reach);
    distance_max_ = All(reach);
  }

  HWY_INLINE I16 operator()(I16 level, I16 base) const {
    const I16 distance = hn::Clamp(hn::Sub(level, base), distance_min_, distance_max_);
    const I16 scaled = hn::Add(hn::Mul(distance, whole_), hn::MulHigh(distance, fraction_));
    return hn::Clamp(hn::Add(base, scaled), All(0), All(255));
  }

 private:
  I16 whole_, fraction_, distance_min_, distance_max_;
};

struct Saturation {
  HWY_INLINE Rgb<I16> operator()(const Rgb<I16>& v) const {
    const I16 gray = Gray(v);
    return {blend(v.r, gray), blend(v.g, gray), blend(v.b, gray)};
  }

  Blend blend;
};

// Measures the hue on a circle whose length is 6 times the pixel's chroma, which needs no division.
// Red is at 0, green at a third and blue at two thirds.
class HueTurn {
 public:
  explicit HueTurn(float turn) {
    const double from_magenta = turn - 1.0 / 6;
    turn_ =
        All(static_cast<int>(std::lround((from_magenta - std::floor(from_magenta)) * 6 * 4096)));
  }

  HWY_INLINE Rgb<I16> operator()(const Rgb<I16>& v) const {
    const I16 most = hn::Max(v.r, hn::Max(v.g, v.b));
    const I16 least = hn::Min(v.r, hn::Min(v.g, v.b));
    const I16 sixth = hn::Sub(most, least);
    const I16 third = hn::Add(sixth, sixth);
    const I16 half = hn::Add(third, sixth);
    const I16 from_magenta =
        hn::IfThenElse(hn::Eq(most, v.r), hn::Add(sixth, hn::Sub(v.g, v.b)),
                       hn::IfThenElse(hn::Eq(most, v.g), hn::Add(half, hn::Sub(v.b, v.r)),
                                      hn::Add(hn::Add(half, third), hn::Sub(v.r, v.g))));
    const I16 turned = hn::Add(from_magenta, hn::MulFixedPoint15(hn::ShiftLeft<3>(sixth), turn_));
    const I16 wrapped = hn::Sub(turned, hn::Add(half, half));
    const I16 hue = hn::IfThenElse(hn::Lt(wrapped, All(0)), turned, wrapped);
    const auto level = [&](I16 above_least)
                           HWY_ATTR { return hn::Clamp(hn::Add(least, above_least), least, most); };
    return {level(hn::Sub(hn::Abs(hn::Sub(hue, half)), sixth)),
            level(hn::Sub(third, hn::Abs(hn::Sub(hue, third)))),
            level(hn::Sub(third, hn::Abs(hn::Sub(hue, hn::Add(third, third)))))};
  }

 private:
  I16 turn_;  // In sixths of the circle, with 12 bits after the point.
};

struct Graying {
  HWY_INLINE Rgb<I16> operator()(const Rgb<I16>& v) const {
    const I16 gray = Gray(v);
    return {gray, gray, gray};
  }
};

// The functions that take `levels`, and WriteGray, write into the slack after the image.

void BlendWithLevel(std::span<uint8_t> levels, float factor, int level) {
  const Blend blend(factor);
  const I16 base = All(level);
  for (size_t i = 0; i < levels.size(); i += kLanes) {
    const U8 v = hn::LoadU(kU8, &levels[i]);
    hn::StoreU(Join(blend(Even(v), base), blend(Odd(v), base)), kU8, &levels[i]);
  }
}

void InvertFrom(std::span<uint8_t> levels, uint8_t threshold) {
  for (size_t i = 0; i < levels.size(); i += kLanes) {
    const U8 v = hn::LoadU(kU8, &levels[i]);
    const auto is_below = hn::Lt(v, hn::Set(kU8, threshold));
    hn::StoreU(hn::IfThenElse(is_below, v, hn::Not(v)), kU8, &levels[i]);
  }
}

void WriteGray(std::span<const uint8_t> pixels, uint8_t* result) {
  ForEachRun(pixels, [&](const uint8_t* run, size_t first)
                         HWY_ATTR { hn::StoreU(Gray(LoadRun(run)), kU8, result + first); });
}

uint64_t SumGray(std::span<const uint8_t> pixels) {
  const hn::ScalableTag<uint64_t> u64;
  auto sums = hn::Zero(u64);
  ForEachRun(pixels, [&](const uint8_t* run, size_t /*first*/)
                         HWY_ATTR { sums = hn::Add(sums, hn::SumsOf8(Gray(LoadRun(run)))); });
  return hn::GetLane(hn::SumOfLanes(u64, sums));
}

void SaturateRgb(std::span<uint8_t> pixels, float factor) {
  ChangePixels(pixels, Saturation{Blend(factor)});
}
void TurnRgb(std::span<uint8_t> pixels, float turn) { ChangePixels(pixels, HueTurn(turn)); }
void GrayRgb(std::span<uint8_t> pixels) { ChangePixels(pixels, Graying()); }

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(BlendWithLevel);
HWY_EXPORT(InvertFrom);
HWY_EXPORT(WriteGray);
HWY_EXPORT(SumGray);
HWY_EXPORT(SaturateRgb);
HWY_EXPORT(TurnRgb);
HWY_EXPORT(GrayRgb);

void AdjustBrightness(MutableImage& image, float factor) {
  HWY_DYNAMIC_DISPATCH(BlendWithLevel)(image.pixels(), factor, 0);
}

void AdjustContrast(MutableImage& image, float factor) {
  const std::span<uint8_t> pixels = image.pixels();
  const uint64_t count = pixels.size() / image.size().channels;
  const uint64_t sum = image.size().channels == 1
                           ? std::accumulate(pixels.begin(), pixels.end(), uint64_t{0})
                           : HWY_DYNAMIC_DISPATCH(SumGray)(pixels);
  HWY_DYNAMIC_DISPATCH(BlendWithLevel)(pixels, factor, static_cast<int>((sum + count / 2) / count));
}

void AdjustSaturation(MutableImage& image, float factor) {
  if (image.size().channels == 3) HWY_DYNAMIC_DISPATCH(SaturateRgb)(image.pixels(), factor);
}

void AdjustHue(MutableImage& image, float turn) {
  if (image.size().channels == 3) HWY_DYNAMIC_DISPATCH(TurnRgb)(image.pixels(), turn);
}

void ConvertToGray(MutableImage& image, int channels) {
  const ImageSize size = image.size();
  if (size.channels == channels) {
    if (channels == 3) HWY_DYNAMIC_DISPATCH(GrayRgb)(image.pixels());
    return;
  }
  image.Replace({size.height, size.width, channels}, [&](const ImageView& view, uint8_t* result) {
    const std::span pixels(view.data, PackedBytes(size));
    if (channels == 1) return HWY_DYNAMIC_DISPATCH(WriteGray)(pixels, result);
    for (const uint8_t level : pixels) result = std::fill_n(result, 3, level);
  });
}

void Solarize(MutableImage& image, double threshold) {
  if (threshold > 255) return;
  const auto first = static_cast<uint8_t>(std::ceil(std::max(threshold, 0.0)));
  HWY_DYNAMIC_DISPATCH(InvertFrom)(image.pixels(), first);
}

void MapLevels(MutableImage& image, std::span<const LevelTable> tables) {
  constexpr size_t kStep = 12;  // Whole pixels. The last step ends in the slack.
  const std::array of_channel = {tables.front().data(), tables[tables.size() / 2].data(),
                                 tables.back().data()};
  const std::span<uint8_t> levels = image.pixels();
  for (size_t first = 0; first < levels.size(); first += kStep) {
    uint8_t* step = &levels[first];
    HWY_UNROLL(12)
    for (size_t i = 0; i < kStep; ++i) step[i] = of_channel[i % 3][step[i]];
  }
}

}  // namespace headrace
#endif
