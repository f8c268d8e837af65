// Arithmetic on an image's values, whose `dtype` is uint8, float16, bfloat16 or float32. It is done
// in float32 and rounded once, to the nearest value with ties to even, the same on every CPU.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "headrace/tensor/tensor.h"

namespace headrace {

inline constexpr float kFloat16Max = 65504;

// The bytes of `values` in that type. They must be finite, and for uint8 from 0 to 255.
std::string ConvertValues(std::span<const float> values, DType dtype);

// Writes `count` values of share * first + (1 - share) * second. `share` is from 0 to 1.
void BlendValues(const char* first, const char* second, float share, DType dtype, size_t count,
                 char* result);

}  // namespace headrace
