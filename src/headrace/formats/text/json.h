// From JSON text to an element. Thread-safe.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "headrace/tensor/element.h"

namespace headrace {

struct ParsedJson {
  StatusOr<Element> value;
  bool malformed = false;  // The text is not JSON at all, as opposed to JSON that is refused.
};

// The value as Python's json module reads it, NaN and Infinity included. An integer that needs all
// of 64 bits is a uint64 scalar, and a larger one an error. With `fields`, it must be an object
// with these keys, and only they are kept. Nests are packed if there are many values.
ParsedJson ParseJson(std::string_view text, std::span<const std::string> fields, int depth_max);

}  // namespace headrace
