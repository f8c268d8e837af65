// Moves the values of an image, of any of its types, in and out of float32 vectors. A value is
// rounded to the nearest, with ties to even, on every target; Highway's own conversions are not.
// Include it after hwy/highway.h. It is compiled again for each target.
#if defined(HEADRACE_MEDIA_SIMD_VALUES_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADRACE_MEDIA_SIMD_VALUES_H_
#undef HEADRACE_MEDIA_SIMD_VALUES_H_
#else
#define HEADRACE_MEDIA_SIMD_VALUES_H_
#endif

#include <cstdint>
#include <cstring>

#include "headrace/tensor/tensor.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kF32;
inline constexpr size_t kLanes = hn::MaxLanes(kF32);
template <typename Value>
inline constexpr hn::Rebind<Value, hn::ScalableTag<float>> kAs;
using F32 = decltype(hn::Zero(kF32));
using I32 = decltype(hn::Zero(kAs<int32_t>));

HWY_INLINE I32 All(int32_t value) { return hn::Set(kAs<int32_t>, value); }
HWY_INLINE I32 BitsOf(F32 v) { return hn::BitCast(kAs<int32_t>, v); }
HWY_INLINE F32 FromBits(I32 bits) { return hn::BitCast(kF32, bits); }

// Drops the lowest kCount bits, and rounds.
template <int kCount>
HWY_INLINE I32 RoundOff(I32 bits) {
  const I32 is_odd = hn::And(hn::ShiftRight<kCount>(bits), All(1));
  return hn::ShiftRight<kCount>(hn::Add(hn::Add(bits, All((1 << (kCount - 1)) - 1)), is_odd));
}

HWY_INLINE I32 LoadWords(const void* from) {
  return hn::PromoteTo(kAs<int32_t>, hn::LoadU(kAs<int16_t>, static_cast<const int16_t*>(from)));
}
HWY_INLINE void StoreWords(I32 words, void* to) {
  hn::StoreU(hn::DemoteTo(kAs<int16_t>, words), kAs<int16_t>, static_cast<int16_t*>(to));
}

HWY_INLINE F32 LoadValues(const float* from) { return hn::LoadU(kF32, from); }
HWY_INLINE void StoreValues(F32 v, float* to) { hn::StoreU(v, kF32, to); }

HWY_INLINE F32 LoadValues(const uint8_t* from) {
  return hn::ConvertTo(kF32, hn::PromoteTo(kAs<int32_t>, hn::LoadU(kAs<uint8_t>, from)));
}
HWY_INLINE void StoreValues(F32 v, uint8_t* to) {
  // The sum has no bits after the point.
  const I32 whole = hn::And(BitsOf(hn::Add(v, hn::Set(kF32, 0x1p23F))), All(0xFFFF));
  hn::StoreU(hn::DemoteTo(kAs<uint8_t>, whole), kAs<uint8_t>, to);
}

HWY_INLINE F32 LoadValues(const hwy::bfloat16_t* from) {
  return FromBits(hn::ShiftLeft<16>(LoadWords(from)));
}
// A NaN must have come from a bfloat16 or from arithmetic, so that its lower bits are zero.
HWY_INLINE void StoreValues(F32 v, hwy::bfloat16_t* to) { StoreWords(RoundOff<16>(BitsOf(v)), to); }

#if HWY_TARGET == HWY_AVX2
HWY_INLINE F32 LoadValues(const hwy::float16_t* from) {
  return hn::PromoteTo(kF32, hn::LoadU(kAs<hwy::float16_t>, from));
}
HWY_INLINE void StoreValues(F32 v, hwy::float16_t* to) {
  hn::StoreU(hn::DemoteTo(kAs<hwy::float16_t>, v), kAs<hwy::float16_t>, to);
}
#else
inline constexpr int32_t kHalfInfinity = 0x7C00;
inline constexpr int32_t kFloatInfinity = 0x7F80'0000;
inline constexpr int32_t kBiasDifference = (127 - 15) << 23;

HWY_INLINE F32 LoadValues(const hwy::float16_t* from) {
  const I32 words = LoadWords(from);
  const I32 size = hn::And(words, All(0x7FFF));
  const I32 normal = hn::Add(hn::ShiftLeft<13>(size), All(kBiasDifference));
  const I32 subnormal = BitsOf(hn::Mul(hn::ConvertTo(kF32, size), hn::Set(kF32, 0x1p-24F)));
  const I32 finite = hn::IfThenElse(hn::Lt(size, All(0x400)), subnormal, normal);
  const I32 bits =
      hn::IfThenElse(hn::Lt(size, All(kHalfInfinity)), finite, hn::Or(normal, All(kFloatInfinity)));
  return FromBits(hn::Or(bits, hn::And(words, All(INT32_MIN))));
}
HWY_INLINE void StoreValues(F32 v, hwy::float16_t* to) {
  const I32 size = BitsOf(hn::Abs(v));
  const I32 normal = hn::Min(RoundOff<13>(hn::Sub(size, All(kBiasDifference))), All(kHalfInfinity));
  // The last bit of the sum is worth as much as that of a subnormal float16.
  const F32 half = hn::Set(kF32, 0.5F);
  const I32 subnormal = hn::Sub(BitsOf(hn::Add(hn::Abs(v), half)), BitsOf(half));
  const I32 number =
      hn::IfThenElse(hn::Lt(size, BitsOf(hn::Set(kF32, 0x1p-14F))), subnormal, normal);
  const I32 nan = hn::Or(hn::And(hn::ShiftRight<13>(size), All(0x3FF)), All(0x7E00));
  const I32 sign = hn::And(hn::ShiftRight<16>(BitsOf(v)), All(INT16_MIN));
  StoreWords(hn::Or(hn::IfThenElse(hn::Gt(size, All(kFloatInfinity)), nan, number), sign), to);
}
#endif

// These two touch only `count` values, which are at most kLanes.
template <typename Value>
HWY_INLINE F32 LoadValues(const Value* from, size_t count) {
  Value whole[kLanes] = {};
  std::memcpy(whole, from, count * sizeof(Value));
  return LoadValues(whole);
}
template <typename Value>
HWY_INLINE void StoreValues(F32 v, Value* to, size_t count) {
  Value whole[kLanes];
  StoreValues(v, whole);
  std::memcpy(to, whole, count * sizeof(Value));
}

// Calls `visit` with `values` as a pointer to `dtype`: uint8, float16, bfloat16 or float32.
template <typename Visit>
HWY_INLINE void WithType(DType dtype, void* values, Visit visit) {
  if (dtype == DType::kUint8) return visit(static_cast<uint8_t*>(values));
  if (dtype == DType::kFloat16) return visit(static_cast<hwy::float16_t*>(values));
  if (dtype == DType::kBfloat16) return visit(static_cast<hwy::bfloat16_t*>(values));
  visit(static_cast<float*>(values));
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
