#include "headrace/media/image_planes.h"

#include "headrace/media/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/media/image_planes_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

void SplitRowsIntoPlanes(const ImageView& source, uint8_t* planes) {
  const hn::ScalableTag<uint8_t> tag;
  const size_t width = source.size.width;
  const size_t channels = source.size.channels;
  const size_t plane_bytes = width * source.size.height;
  for (int y = 0; y < source.size.height; ++y, planes += width) {
    const uint8_t* row = source.Row(y);
    size_t x = 0;
    for (; channels == 3 && x + hn::Lanes(tag) <= width; x += hn::Lanes(tag)) {
      hn::Vec<decltype(tag)> red;
      hn::Vec<decltype(tag)> green;
      hn::Vec<decltype(tag)> blue;
      hn::LoadInterleaved3(tag, row + 3 * x, red, green, blue);
      hn::StoreU(red, tag, planes + x);
      hn::StoreU(green, tag, planes + plane_bytes + x);
      hn::StoreU(blue, tag, planes + 2 * plane_bytes + x);
    }
    for (; x < width; ++x) {
      for (size_t c = 0; c < channels; ++c) planes[c * plane_bytes + x] = row[x * channels + c];
    }
  }
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(SplitRowsIntoPlanes);

void SplitIntoPlanes(const ImageView& source, uint8_t* planes) {
  HWY_DYNAMIC_DISPATCH(SplitRowsIntoPlanes)(source, planes);
}

}  // namespace headrace
#endif
