#include "headrace/media/image_normalize.h"

#include "headrace/media/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/media/image_normalize_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// It follows foreach_target.h, to be compiled for each target.
#include "headrace/media/simd_values.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

// The mean and deviation in pixel levels, repeated to match kLanes interleaved pixels.
// (pixel - mean) / deviation has no product for a compiler to fuse on some CPUs and not on others.
template <size_t kChannels>
struct Levels {
  explicit Levels(const Normalize& normalize) {
    for (size_t i = 0; i < kChannels * kLanes; ++i) {
      mean[i] = 255 * normalize.mean[i % normalize.mean.size()];
      deviation[i] = 255 * normalize.deviation[i % normalize.deviation.size()];
    }
  }

  HWY_INLINE F32 OfInterleaved(F32 values, size_t place) const {
    return hn::Div(hn::Sub(values, LoadValues(mean + place)), LoadValues(deviation + place));
  }
  HWY_INLINE F32 OfChannel(F32 values, size_t c) const {
    return hn::Div(hn::Sub(values, hn::Set(kF32, mean[c])), hn::Set(kF32, deviation[c]));
  }

  float mean[kChannels * kLanes];
  float deviation[kChannels * kLanes];
};

template <size_t kChannels, typename Value>
void InterleavedRow(const uint8_t* row, size_t width, const Levels<kChannels>& levels,
                    Value* HWY_RESTRICT result) {
  const size_t length = width * kChannels;
  size_t i = 0;
  while (i + kChannels * kLanes <= length) {
    HWY_UNROLL(4)
    for (size_t place = 0; place < kChannels * kLanes; place += kLanes, i += kLanes) {
      StoreValues(levels.OfInterleaved(LoadValues(row + i), place), result + i);
    }
  }
  for (size_t place = 0; i < length; place += kLanes, i += kLanes) {
    const size_t count = HWY_MIN(kLanes, length - i);
    StoreValues(levels.OfInterleaved(LoadValues(row + i, count), place), result + i, count);
  }
}

// It writes all planes side by side, which memory takes faster than one after another.
template <size_t kChannels, typename Value>
void PlanarRow(const uint8_t* row, size_t width, const Levels<kChannels>& levels, size_t plane_size,
               Value* HWY_RESTRICT result) {
  constexpr hn::ScalableTag<uint8_t> kU8;
  constexpr size_t kRun = hn::MaxLanes(kU8);
  HWY_ALIGN uint8_t planes[kChannels][kRun] = {};
  size_t x = 0;
  for (; x + kRun <= width; x += kRun) {
    const uint8_t* pixels = row + x * kChannels;
    decltype(hn::Zero(kU8)) v[kChannels];
    if constexpr (kChannels == 1) v[0] = hn::LoadU(kU8, pixels);
    if constexpr (kChannels == 2) hn::LoadInterleaved2(kU8, pixels, v[0], v[1]);
    if constexpr (kChannels == 3) hn::LoadInterleaved3(kU8, pixels, v[0], v[1], v[2]);
    if constexpr (kChannels == 4) hn::LoadInterleaved4(kU8, pixels, v[0], v[1], v[2], v[3]);
    HWY_UNROLL(4)
    for (size_t c = 0; c < kChannels; ++c) hn::Store(v[c], kU8, planes[c]);
    for (size_t i = 0; i < kRun; i += kLanes) {
      HWY_UNROLL(4)
      for (size_t c = 0; c < kChannels; ++c) {
        StoreValues(levels.OfChannel(LoadValues(planes[c] + i), c),
                    result + c * plane_size + x + i);
      }
    }
  }
  for (; x < width; x += kLanes) {
    const size_t count = HWY_MIN(kLanes, width - x);
    for (size_t c = 0; c < kChannels; ++c) {
      for (size_t i = 0; i < count; ++i) planes[c][i] = row[(x + i) * kChannels + c];
      StoreValues(levels.OfChannel(LoadValues(planes[c]), c), result + c * plane_size + x, count);
    }
  }
}

template <size_t kChannels, typename Value>
void NormalizeChannels(const ImageView& source, const Normalize& normalize, Value* result) {
  const Levels<kChannels> levels(normalize);
  const size_t area = PackedBytes(source.size) / kChannels;
  // Rows with no gap between them count as one.
  const int rows = source.stride_bytes == RowBytes(source.size) ? 1 : source.size.height;
  const size_t width = area / rows;
  for (int y = 0; y < rows; ++y) {
    if (normalize.channels_first) {
      PlanarRow(source.Row(y), width, levels, area, result + y * width);
    } else {
      InterleavedRow(source.Row(y), width, levels, result + y * width * kChannels);
    }
  }
}

void NormalizeRows(const ImageView& source, const Normalize& normalize, void* result) {
  WithType(normalize.dtype, result, [&](auto* to) HWY_ATTR {
    if (source.size.channels == 1) return NormalizeChannels<1>(source, normalize, to);
    if (source.size.channels == 2) return NormalizeChannels<2>(source, normalize, to);
    if (source.size.channels == 3) return NormalizeChannels<3>(source, normalize, to);
    NormalizeChannels<4>(source, normalize, to);
  });
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(NormalizeRows);

void NormalizeImage(const ImageView& source, const Normalize& normalize, void* result) {
  HWY_DYNAMIC_DISPATCH(NormalizeRows)(source, normalize, result);
}

}  // namespace headrace
#endif
