// Reads the kinds of value that several stages find in a sample's fields.
#pragma once

#include <optional>
#include <string_view>

#include "headrace/tensor/element.h"

namespace headrace {

// Null unless `value` is a dict with that key.
const Element* DictItem(const Element& value, const char* key);

// A plain number, or an array without axes that float64 can hold. None for all else, bools too.
std::optional<double> NumberIn(const Element& value);

// The content of a file that `value` holds: as bytes, or in a dict of just `bytes` and `path`, as
// Hugging Face stores media. None for all else.
std::optional<std::string_view> FileBytesOf(const Element& value);

}  // namespace headrace
