#include "headrace/media/jpeg_idct.h"

#include <cstring>

#include "headrace/media/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "headrace/media/jpeg_idct_simd.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_SCALAR

JpegIdct4x4 Idct4x4OfTarget() { return nullptr; }

#else

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::Full128<uint8_t> kU8;
constexpr hn::Full128<int16_t> kI16;
constexpr hn::Full128<int32_t> kI32;
using I16 = decltype(hn::Zero(kI16));
using I32 = decltype(hn::Zero(kI32));

// Rows `first` and `first + 2` of a block, interleaved.
HWY_INLINE I16 LoadPairs(const int16_t* block, int first) {
  return hn::InterleaveLower(kI16, hn::LoadU(kI16, block + 8 * first),
                             hn::LoadU(kI16, block + 8 * (first + 2)));
}

// `first` is positive.
HWY_INLINE I32 WeighPairs(I16 pairs, int16_t first, int16_t second) {
  const I16 weights = hn::BitCast(kI16, hn::Set(kI32, second * 65536 + first));
  I32 odd = hn::Zero(kI32);
  const I32 even = hn::ReorderWidenMulAccumulate(kI32, pairs, weights, hn::Zero(kI32), odd);
  return hn::RearrangeToOddPlusEven(even, odd);
}

// Transforms four lines, of which `a` has coefficients 0 and 2 and `b` 1 and 3. Afterwards `a` has
// sample 0 of each line and then sample 1, and `b` samples 2 and 3. A sample is the mean of two of
// the full transform's, so the weights are sums of two cosines, times 2^13 * sqrt(2).
template <int kShift>
HWY_INLINE void TransformLines(I16& a, I16& b, int32_t offset) {
  const I32 bias = hn::Set(kI32, (2 * offset + 1) << (kShift - 1));
  const I32 outer_even = hn::Add(WeighPairs(a, 16384, 15137), bias);
  const I32 inner_even = hn::Add(WeighPairs(a, 16384, -15137), bias);
  const I32 outer_odd = WeighPairs(b, 20995, 7373);
  const I32 inner_odd = WeighPairs(b, 8697, -17799);
  a = hn::ReorderDemote2To(kI16, hn::ShiftRight<kShift>(hn::Add(outer_even, outer_odd)),
                           hn::ShiftRight<kShift>(hn::Add(inner_even, inner_odd)));
  b = hn::ReorderDemote2To(kI16, hn::ShiftRight<kShift>(hn::Sub(inner_even, inner_odd)),
                           hn::ShiftRight<kShift>(hn::Sub(outer_even, outer_odd)));
}

void Idct4x4(const int16_t* coefficients, const uint16_t* steps, uint8_t* const* rows,
             size_t column) {
  const auto* factors = reinterpret_cast<const int16_t*>(steps);
  I16 a = hn::Mul(LoadPairs(coefficients, 0), LoadPairs(factors, 0));
  I16 b = hn::Mul(LoadPairs(coefficients, 1), LoadPairs(factors, 1));
  TransformLines<12>(a, b, 0);

  alignas(16) static constexpr uint8_t kEvenColumnsFirst[] = {0, 1, 4, 5, 8,  9,  12, 13,
                                                              2, 3, 6, 7, 10, 11, 14, 15};
  const I16 order = hn::BitCast(kI16, hn::Load(kU8, kEvenColumnsFirst));
  const I16 top = hn::TableLookupBytes(a, order);
  const I16 bottom = hn::TableLookupBytes(b, order);
  a = hn::ConcatLowerLower(kI16, bottom, top);
  b = hn::ConcatUpperUpper(kI16, bottom, top);
  TransformLines<19>(a, b, 128);

  alignas(16) static constexpr uint8_t kTranspose[] = {0, 4, 8,  12, 1, 5, 9,  13,
                                                       2, 6, 10, 14, 3, 7, 11, 15};
  const hn::Full64<uint8_t> half;
  const auto columns = hn::Combine(kU8, hn::DemoteTo(half, b), hn::DemoteTo(half, a));
  alignas(16) uint8_t samples[16];
  hn::Store(hn::TableLookupBytes(columns, hn::Load(kU8, kTranspose)), kU8, samples);
  HWY_UNROLL(4)
  for (int y = 0; y < 4; ++y) std::memcpy(rows[y] + column, samples + 4 * y, 4);
}

JpegIdct4x4 Idct4x4OfTarget() { return Idct4x4; }

#endif

}  // namespace
}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(Idct4x4OfTarget);

JpegIdct4x4 FindJpegIdct4x4() { return HWY_DYNAMIC_DISPATCH(Idct4x4OfTarget)(); }

}  // namespace headrace
#endif
