#include "headrace/media/image_values.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include <gtest/gtest.h>

#include "headrace/media/image_testing.h"

namespace headrace {
namespace {

// The number with these bits, which have no sign.
float NumberWithBits(uint16_t bits, DType dtype) {
  if (dtype == DType::kBfloat16) return std::bit_cast<float>(uint32_t{bits} << 16);
  const int exponent = std::max(bits >> 10, 1);
  return std::ldexp(static_cast<float>(bits - ((exponent - 1) << 10)), exponent - 25);
}

TEST(Values, EveryTargetRoundsToTheNearestWithTiesToEven) {
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16}) {
    std::vector<float> values;
    std::vector<uint16_t> expected;
    const uint16_t end = dtype == DType::kFloat16 ? 0x7C00 : 0x7F7F;
    for (uint16_t bits = 0; bits < end; ++bits) {
      const float low = NumberWithBits(bits, dtype);
      const float tie = std::midpoint(low, NumberWithBits(bits + 1, dtype));
      values.insert(values.end(),
                    {-low, std::nextafter(tie, 0.0F), tie, std::nextafter(tie, INFINITY)});
      for (const int rounded : {bits | 0x8000, +bits, bits + bits % 2, bits + 1}) {
        expected.push_back(rounded);
      }
    }
    ForEachSimdTarget([&] {
      const std::string bytes = ConvertValues(values, dtype);
      EXPECT_EQ(std::memcmp(bytes.data(), expected.data(), 2 * expected.size()), 0);
    });
  }
}

TEST(Values, ABlendWithZeroLeavesEverySixteenBitNumberAsItIs) {
  for (const DType dtype : {DType::kFloat16, DType::kBfloat16}) {
    std::vector<uint16_t> numbers(dtype == DType::kFloat16 ? 0x7C01 : 0x7F81);  // Up to infinity.
    std::iota(numbers.begin(), numbers.end(), 0);
    for (size_t i = 1; i < numbers.size(); i += 3) numbers[i] |= 0x8000;
    numbers.push_back(0x7FC0);  // NaN.
    const std::string bytes(reinterpret_cast<const char*>(numbers.data()), 2 * numbers.size());
    const std::string zeros(bytes.size(), '\0');
    ForEachSimdTarget([&] {
      std::string result = zeros;
      BlendValues(bytes.data(), zeros.data(), 1, dtype, numbers.size(), result.data());
      EXPECT_TRUE(result == bytes);
    });
  }
}

TEST(Values, EveryTargetRoundsEachProductOfABlend) {
  constexpr float kShare = 0.3F;
  Random random(0);
  std::vector<float> first(1003);
  std::vector<float> second(first.size());
  std::vector<float> blend;
  for (size_t i = 0; i < first.size(); ++i) {
    first[i] = static_cast<float>(random.Below(256));
    second[i] = static_cast<float>(random.Below(256));
    const volatile float product = first[i] * kShare;  // So that it is not fused here either.
    const volatile float other_product = second[i] * (1 - kShare);
    blend.push_back(product + other_product);
  }
  for (const DType dtype : {DType::kUint8, DType::kFloat16, DType::kBfloat16, DType::kFloat32}) {
    const std::string expected = ConvertValues(blend, dtype);
    ForEachSimdTarget([&] {
      std::string result(expected.size(), '\0');
      BlendValues(ConvertValues(first, dtype).data(), ConvertValues(second, dtype).data(), kShare,
                  dtype, blend.size(), result.data());
      EXPECT_TRUE(result == expected) << DTypeName(dtype);
    });
  }
}

}  // namespace
}  // namespace headrace
