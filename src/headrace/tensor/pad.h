// Gives rows of different lengths one shape, so that they can be stacked.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "headrace/tensor/element.h"

namespace headrace {

struct PadRule {
  double value = 0;
  int64_t length = 0;    // Of the first axis. Zero: the longest row's.
  int64_t multiple = 0;  // If not zero, the longest row's is rounded up to a multiple of it.
};

struct Padding {
  std::map<Key, PadRule> fields;  // By top-level field. A rule covers all that is nested in it.
  PadRule others;
  bool of_field = false;  // The rows are one field's values, and not whole samples.
};

// If all `rows` are lists of plain numbers, makes them arrays of the one type that holds them all:
// bool, int64 or float64. Fails if that would change a number.
Status ListsToArrays(std::span<Element* const> rows);

// The bytes of `value` as an item of `dtype`. If it does not fit, a DataError about `field`.
StatusOr<std::string> PadItem(DType dtype, double value, const std::string& field);

// Repeats `item` through `data`, which has room for a whole number of them.
void FillWith(const Buffer& data, std::string_view item);

struct PaddedShape {
  Shape shape;
  std::optional<size_t>
      misfit;  // The first row that is null, too large, or of another type or rank.
};

// Replaces each -1 in `wanted` with the largest size that a row has on that axis. For example, rows
// of [2, 5] and [3, 4] turn [8, -1] into [8, 5].
PaddedShape FindPaddedShape(std::span<const Tensor* const> rows, DType dtype, const Shape& wanted);

// Stacks rows that fit `row_shape`, each extended with the scalar `filler` at the end of every
// axis. The caller has checked the result's size.
StatusOr<Tensor> StackPadded(std::span<const Tensor* const> rows, const Shape& row_shape,
                             const Tensor& filler, Allocator& allocator);

// Extends each array of the native `rows`, at the end of every axis, to the largest of its field.
// A list of plain numbers becomes an array first, and so does a field's list of strings, of arrays
// of one axis, or of such lists. Strings are padded with empty ones. The padded arrays lie side by
// side, so Stack does not copy them. Rows that differ in any other way are left for Stack to
// report.
Status PadAlike(std::span<Element* const> rows, const Padding& padding, Allocator& allocator,
                const std::function<std::string(size_t)>& describe_row);

}  // namespace headrace
