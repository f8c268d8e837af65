#include "headrace/media/image_values.h"

#include "headrace/media/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/media/image_values_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
// It follows foreach_target.h, to be compiled for each target.
#include "headrace/media/simd_values.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

void ConvertRun(std::span<const float> values, DType dtype, char* result) {
  WithType(dtype, result, [&](auto* to) HWY_ATTR {
    for (size_t i = 0; i < values.size(); i += kLanes) {
      const size_t count = HWY_MIN(kLanes, values.size() - i);
      StoreValues(LoadValues(&values[i], count), to + i, count);
    }
  });
}

// CMakeLists.txt forbids the compiler to fuse this sum with its products.
HWY_INLINE F32 Blend(F32 first, F32 second, float share) {
  return hn::Add(hn::Mul(first, hn::Set(kF32, share)), hn::Mul(second, hn::Set(kF32, 1 - share)));
}

void BlendRuns(const char* first, const char* second, float share, DType dtype, size_t count,
               char* result) {
  WithType(dtype, result, [=]<typename Value>(Value* to) HWY_ATTR {
    const auto* a = reinterpret_cast<const Value*>(first);
    const auto* b = reinterpret_cast<const Value*>(second);
    size_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      StoreValues(Blend(LoadValues(a + i), LoadValues(b + i), share), to + i);
    }
    if (const size_t rest = count - i; rest > 0) {
      StoreValues(Blend(LoadValues(a + i, rest), LoadValues(b + i, rest), share), to + i, rest);
    }
  });
}

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(ConvertRun);
HWY_EXPORT(BlendRuns);

std::string ConvertValues(std::span<const float> values, DType dtype) {
  std::string bytes(values.size() * ItemSize(dtype), '\0');
  HWY_DYNAMIC_DISPATCH(ConvertRun)(values, dtype, bytes.data());
  return bytes;
}

void BlendValues(const char* first, const char* second, float share, DType dtype, size_t count,
                 char* result) {
  HWY_DYNAMIC_DISPATCH(BlendRuns)(first, second, share, dtype, count, result);
}

}  // namespace headrace
#endif
