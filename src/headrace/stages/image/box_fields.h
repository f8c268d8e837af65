// The forms in which samples hold boxes and their labels. Errors call the field "it".
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "headrace/tensor/element.h"

namespace headrace {

// The boxes that have not vanished.
struct KeptBoxes {
  int64_t count_before = 0;
  std::vector<int64_t> rows;
};

// Four numbers for each box of an array or of nested lists. None and [] have no boxes.
StatusOr<std::vector<double>> NumbersOfBoxes(const Element& boxes);

// Those rows of an array, a list or a tuple. A DataError unless it has one for each box.
StatusOr<Element> KeepRows(const Element& labels, const KeptBoxes& kept, Allocator& allocator);

}  // namespace headrace
