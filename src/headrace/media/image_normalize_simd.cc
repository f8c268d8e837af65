#include "headrace/media/image_normalize.h"

#include "headrace/media/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/media/image_normalize_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kF32;
constexpr hn::Rebind<int32_t, hn::ScalableTag<float>> kI32;
constexpr hn::Rebind<uint8_t, hn::ScalableTag<float>> kU8;
constexpr size_t kLanes = hn::MaxLanes(kF32);
using F32 = decltype(hn::Zero(kF32));
using U8 = decltype(hn::Zero(kU8));

// The mean and deviation in pixel levels, repeated to match kLanes interleaved pixels.
// (pixel - mean) / deviation has no product for a compiler to fuse on some CPUs and not on others.
template <int kChannels>
struct Levels {
  explicit Levels(const Normalize& normalize) {
    for (size_t i = 0; i < kChannels * kLanes; ++i) {
      mean[i] = 255 * normalize.mean[i % normalize.mean.size()];
      deviation[i] = 255 * normalize.deviation[i % normalize.deviation.size()];
    }
  }

  float Apply(uint8_t value, size_t channel) const {
    return (static_cast<float>(value) - mean[channel]) / deviation[channel];
  }

  float mean[kChannels * kLanes];
  float deviation[kChannels * kLanes];
};

HWY_INLINE F32 Apply(U8 values, F32 mean, F32 deviation) {
  return hn::Div(hn::Sub(hn::ConvertTo(kF32, hn::PromoteTo(kI32, values)), mean), deviation);
}

template <int kChannels>
void InterleavedRow(const uint8_t* row, size_t width, const Levels<kChannels>& levels,
                    float* HWY_RESTRICT result) {
  const size_t length = width * kChannels;
  size_t i = 0;
  while (i + kChannels * kLanes <= length) {
    HWY_UNROLL(4)
    for (size_t phase = 0; phase < kChannels * kLanes; phase += kLanes, i += kLanes) {
      hn::StoreU(Apply(hn::LoadU(kU8, row + i), hn::LoadU(kF32, levels.mean + phase),
                       hn::LoadU(kF32, levels.deviation + phase)),
                 kF32, result + i);
    }
  }
  for (; i < length; ++i) result[i] = levels.Apply(row[i], i % kChannels);
}

template <int kChannels>
void PlanarRow(const uint8_t* row, size_t width, const Levels<kChannels>& levels, size_t plane_size,
               float* HWY_RESTRICT result) {
  size_t x = 0;
  for (; x + kLanes <= width; x += kLanes) {
    const uint8_t* pixels = row + x * kChannels;
    U8 v[kChannels];
    if constexpr (kChannels == 1) v[0] = hn::LoadU(kU8, pixels);
    if constexpr (kChannels == 2) hn::LoadInterleaved2(kU8, pixels, v[0], v[1]);
    if constexpr (kChannels == 3) hn::LoadInterleaved3(kU8, pixels, v[0], v[1], v[2]);
    if constexpr (kChannels == 4) hn::LoadInterleaved4(kU8, pixels, v[0], v[1], v[2], v[3]);
    HWY_UNROLL(4)
    for (int c = 0; c < kChannels; ++c) {
      hn::StoreU(Apply(v[c], hn::Set(kF32, levels.mean[c]), hn::Set(kF32, levels.deviation[c])),
                 kF32, result + c * plane_size + x);
    }
  }
  for (; x < width; ++x) {
    for (int c = 0; c < kChannels; ++c) {
      result[c * plane_size + x] = levels.Apply(row[x * kChannels + c], c);
    }
  }
}

template <int kChannels>
void NormalizeChannels(const ImageView& source, const Normalize& normalize, float* result) {
  const Levels<kChannels> levels(normalize);
  const size_t width = source.size.width;
  for (int y = 0; y < source.size.height; ++y) {
    if (normalize.channels_first) {
      PlanarRow(source.Row(y), width, levels, width * source.size.height, result + y * width);
    } else {
      InterleavedRow(source.Row(y), width, levels, result + y * width * kChannels);
    }
  }
}

void NormalizeRows(const ImageView& source, const Normalize& normalize, float* result) {
  if (source.size.channels == 1) return NormalizeChannels<1>(source, normalize, result);
  if (source.size.channels == 2) return NormalizeChannels<2>(source, normalize, result);
  if (source.size.channels == 3) return NormalizeChannels<3>(source, normalize, result);
  NormalizeChannels<4>(source, normalize, result);
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(NormalizeRows);

void NormalizeImage(const ImageView& source, const Normalize& normalize, float* result) {
  HWY_DYNAMIC_DISPATCH(NormalizeRows)(source, normalize, result);
}

}  // namespace headrace
#endif
