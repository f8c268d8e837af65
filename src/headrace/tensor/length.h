#pragma once

#include <optional>

#include "headrace/tensor/element.h"

namespace headrace {

struct SampleLength {
  double value = 0;
  bool is_integer = true;
};

// The items of a list or of an array's first axis, the characters of a text, or the bytes. A number
// stands for itself, whatever its sign. None for any other native value.
std::optional<SampleLength> LengthOf(const Element& value);

}  // namespace headrace
