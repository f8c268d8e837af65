// Gives rows of different lengths one shape, so that they can be stacked.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>

#include "headrace/tensor/element.h"

namespace headrace {

struct PadRule {
  double value = 0;
  int64_t length = 0;  // Of the first axis. Zero: the longest row's.
};

struct Padding {
  std::map<Key, PadRule> fields;  // For items of the rows themselves, and all that is in those.
  PadRule others;
};

// Extends each array of the native `rows`, at the end of every axis, to the largest of its field.
// A list of plain numbers becomes an array first. The padded arrays lie side by side, so Stack does
// not copy them. Rows that differ in any other way are left for Stack to report.
Status PadAlike(std::span<Element* const> rows, const Padding& padding, Allocator& allocator,
                const std::function<std::string(size_t)>& describe_row);

}  // namespace headrace
