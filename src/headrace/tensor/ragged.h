// Rows of different lengths in one batch, without padding.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "headrace/tensor/element.h"

namespace headrace {

// {"values": the rows joined along their first axis, "offsets": int64[rows + 1]}, where row i is
// values[offsets[i]:offsets[i + 1]]. The rows are arrays that differ in that axis alone, or lists
// of plain numbers, which it turns into arrays.
StatusOr<Element> JoinRagged(std::span<Element* const> rows, Allocator& allocator,
                             const std::function<std::string(size_t)>& describe_row);

// As Stack, but with JoinRagged for the fields `ragged` of the rows, whose values it takes away.
StatusOr<Element> StackWithRagged(std::span<Element* const> rows, std::span<const Key> ragged,
                                  Allocator& allocator,
                                  const std::function<std::string(size_t)>& describe_row);

}  // namespace headrace
