#include "headrace/media/video_yuv.h"

#include <algorithm>

#include "headrace/media/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/media/video_yuv_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

template <typename Sample>
struct YuvRow {
  const Sample* y;
  const Sample* u;
  const Sample* v;
  uint8_t* rgb;
};

template <typename Sample>
void ConvertPixels(const YuvRow<Sample>& row, const VideoFrame& frame, const YuvFactors& factors) {
  const auto product = [](int value, int factor) { return (value * factor) >> 16; };
  const auto chroma = [&](int sample) {
    return static_cast<int16_t>((sample << (16 - frame.bits)) ^ 0x8000);
  };
  const auto level = [](int sum) { return std::clamp(sum >> kYuvFractionBits, 0, 255); };
  for (int x = 0; x < frame.width; ++x) {
    const int y = static_cast<uint16_t>(row.y[x] << (16 - frame.bits)) >> 1;
    const int u = chroma(row.u[x >> frame.chroma_shift_x]);
    const int v = chroma(row.v[x >> frame.chroma_shift_x]);
    const int luma = product(y, factors.luma) + factors.offset;
    row.rgb[3 * x] = level(luma + product(v, factors.red_v));
    row.rgb[3 * x + 1] = level(luma + product(u, factors.green_u) + product(v, factors.green_v));
    row.rgb[3 * x + 2] = level(luma + product(u, factors.blue_u));
  }
}

#if HWY_TARGET != HWY_SCALAR
namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<uint8_t> kU8;
constexpr hn::ScalableTag<uint16_t> kU16;
constexpr hn::ScalableTag<int16_t> kI16;
constexpr int kStepPixels = hn::MaxLanes(kU8);
using U16 = decltype(hn::Zero(kU16));
using I16 = decltype(hn::Zero(kI16));

// Even and odd pixels are kept in two vectors, so that each lines up with chroma of half the width.
// The loads put a sample's bits at the top of its lane.
HWY_INLINE U16 LoadSamples(const uint8_t* samples, int /*bits*/) {
  return hn::ShiftLeft<8>(hn::PromoteTo(kU16, hn::LoadU(hn::Half<decltype(kU8)>(), samples)));
}

HWY_INLINE U16 LoadSamples(const uint16_t* samples, int bits) {
  return hn::ShiftLeftSame(hn::LoadU(kU16, samples), 16 - bits);
}

HWY_INLINE void LoadPairs(const uint8_t* samples, int /*bits*/, U16& even, U16& odd) {
  const U16 pairs = hn::BitCast(kU16, hn::LoadU(kU8, samples));
  even = hn::ShiftLeft<8>(pairs);
  odd = hn::And(pairs, hn::Set(kU16, 0xff00));
}

HWY_INLINE void LoadPairs(const uint16_t* samples, int bits, U16& even, U16& odd) {
  hn::LoadInterleaved2(kU16, samples, even, odd);
  even = hn::ShiftLeftSame(even, 16 - bits);
  odd = hn::ShiftLeftSame(odd, 16 - bits);
}

struct ChromaTerms {
  I16 red;
  I16 green;
  I16 blue;
};

HWY_INLINE ChromaTerms TermsOf(U16 u, U16 v, const YuvFactors& factors) {
  const auto product = [](U16 chroma, int16_t factor) HWY_ATTR {
    const I16 centred = hn::BitCast(kI16, hn::Xor(chroma, hn::Set(kU16, 0x8000)));
    return hn::MulHigh(centred, hn::Set(kI16, factor));
  };
  return {product(v, factors.red_v),
          hn::Add(product(u, factors.green_u), product(v, factors.green_v)),
          product(u, factors.blue_u)};
}

HWY_INLINE I16 LumaTerm(U16 y, const YuvFactors& factors) {
  const I16 scaled = hn::BitCast(kI16, hn::ShiftRight<1>(y));
  return hn::Add(hn::MulHigh(scaled, hn::Set(kI16, factors.luma)), hn::Set(kI16, factors.offset));
}

HWY_INLINE auto Levels(I16 even, I16 odd) {
  const auto level = [](I16 sum) HWY_ATTR {
    const I16 whole = hn::ShiftRight<kYuvFractionBits>(sum);
    return hn::Min(hn::Max(whole, hn::Zero(kI16)), hn::Set(kI16, 255));
  };
  return hn::BitCast(kU8, hn::Or(level(even), hn::ShiftLeft<8>(level(odd))));
}

// The last step overlaps the one before it. `factors` is a copy, which no store can change.
template <int kShiftX, typename Sample>
void ConvertVectors(const YuvRow<Sample> row, int width, int bits, const YuvFactors factors) {
  for (int next = 0; next < width; next += kStepPixels) {
    const int x = std::min(next, width - kStepPixels);
    U16 y[2];
    U16 u[2];
    U16 v[2];
    LoadPairs(row.y + x, bits, y[0], y[1]);
    if constexpr (kShiftX == 1) {
      u[0] = u[1] = LoadSamples(row.u + x / 2, bits);
      v[0] = v[1] = LoadSamples(row.v + x / 2, bits);
    } else {
      LoadPairs(row.u + x, bits, u[0], u[1]);
      LoadPairs(row.v + x, bits, v[0], v[1]);
    }
    const I16 even_luma = LumaTerm(y[0], factors);
    const I16 odd_luma = LumaTerm(y[1], factors);
    const ChromaTerms even = TermsOf(u[0], v[0], factors);
    const ChromaTerms odd = TermsOf(u[1], v[1], factors);
    hn::StoreInterleaved3(Levels(hn::Add(even_luma, even.red), hn::Add(odd_luma, odd.red)),
                          Levels(hn::Add(even_luma, even.green), hn::Add(odd_luma, odd.green)),
                          Levels(hn::Add(even_luma, even.blue), hn::Add(odd_luma, odd.blue)), kU8,
                          row.rgb + 3 * x);
  }
}
#endif

template <typename Sample>
void ConvertRow(const YuvRow<Sample>& row, const VideoFrame& frame, const YuvFactors& factors) {
#if HWY_TARGET != HWY_SCALAR
  if (frame.width >= kStepPixels && frame.chroma_shift_x == 0) {
    return ConvertVectors<0>(row, frame.width, frame.bits, factors);
  }
  if (frame.width >= kStepPixels && frame.chroma_shift_x == 1 && frame.width % 2 == 0) {
    return ConvertVectors<1>(row, frame.width, frame.bits, factors);
  }
#endif
  ConvertPixels(row, frame, factors);
}

template <typename Sample>
void ConvertRows(const VideoFrame& frame, const YuvFactors& factors, uint8_t* result) {
  const auto samples = [&](int plane, int y) {
    return reinterpret_cast<const Sample*>(frame.planes[plane].Row(y));
  };
  for (int y = 0; y < frame.height; ++y, result += 3 * static_cast<size_t>(frame.width)) {
    const int chroma_y = y >> frame.chroma_shift_y;
    ConvertRow<Sample>({samples(0, y), samples(1, chroma_y), samples(2, chroma_y), result}, frame,
                       factors);
  }
}

void ConvertYuvFrame(const VideoFrame& frame, const YuvFactors& factors, uint8_t* result) {
  if (frame.bits == 8) return ConvertRows<uint8_t>(frame, factors, result);
  ConvertRows<uint16_t>(frame, factors, result);
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(ConvertYuvFrame);

void YuvToRgb(const VideoFrame& frame, const YuvFactors& factors, uint8_t* result) {
  HWY_DYNAMIC_DISPATCH(ConvertYuvFrame)(frame, factors, result);
}

}  // namespace headrace
#endif
