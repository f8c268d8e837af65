#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "headrace/tensor/column.h"

namespace headrace {

// Collects dicts of numbers and text, field by field, for a parser that finds one row at a time.
// Not thread-safe.
class ColumnBuilder {
 public:
  // Whether its rows may have these fields. The first call decides which they are. A field's type
  // is kText or that of a number.
  bool Accepts(const std::vector<Key>& keys, const std::vector<DType>& dtypes);

  // Give each field of the next row a value, and then call EndRow. Without that, the next row
  // replaces this one. The result has room for one item, until the field's next call.
  char* NumberAt(size_t field) {
    Field& column = fields_[field];
    const size_t end = (rows_ + 1) * column.item_bytes;
    if (column.data.size() < end) column.data.resize(2 * end + kFirstBytes);
    return column.data.data() + end - column.item_bytes;
  }
  void SetText(size_t field, std::string_view text);
  void EndRow() { ++rows_; }

  size_t rows() const { return rows_; }
  // Its rows have plain numbers where the type allows.
  ColumnPtr Finish() &&;

 private:
  static constexpr size_t kFirstBytes = 256;

  struct Field {
    size_t item_bytes = 0;
    std::string data;
    std::vector<size_t> offsets;  // Of text.
  };

  std::vector<Key> keys_;
  std::vector<DType> dtypes_;
  std::vector<Field> fields_;
  size_t rows_ = 0;
};

}  // namespace headrace
