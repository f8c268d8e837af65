// From the cells of a row to a dict.
#pragma once

#include <string>
#include <vector>

#include "headrace/formats/text/csv_rows.h"
#include "headrace/proto/formats.pb.h"
#include "headrace/tensor/element.h"

namespace headrace::csv {

// The names in a header. A blank one is "column_3" by its place, unless only blank ones follow.
std::vector<std::string> NamesOf(const Cells& header);

// The columns that are kept, with their types.
class Columns {
 public:
  // Borrows `options`. A DataError if they name a column that is not among `names` exactly once.
  static StatusOr<Columns> Choose(const std::vector<std::string>& names,
                                  const v1::Format::Csv& options);

  // There is a cell for each name, and they are UTF-8.
  StatusOr<Element> Convert(const Cells& cells) const;

 private:
  struct Column {
    size_t index;
    const v1::Format::Csv::Column* options;
  };

  std::vector<Key> keys_;
  std::vector<Column> columns_;
  bool decimal_comma_ = false;
};

}  // namespace headrace::csv
