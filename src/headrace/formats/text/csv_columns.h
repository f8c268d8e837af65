// From the cells of a row to a dict, or to a row of a block of columns.
#pragma once

#include <string>
#include <vector>

#include "headrace/formats/text/csv_cells.h"
#include "headrace/formats/text/csv_rows.h"
#include "headrace/proto/formats.pb.h"
#include "headrace/tensor/column_builder.h"

namespace headrace::csv {

// The first `count` names in a header. A blank one is "column_3" or so, by its place.
std::vector<std::string> NamesOf(const Cells& header, size_t count);

// The columns that are kept, with their types.
class Columns {
 public:
  // Borrows `options`. A DataError if they name a column that is not among `names` exactly once.
  static StatusOr<Columns> Choose(const std::vector<std::string>& names,
                                  const v1::Format::Csv& options);

  // The cells are UTF-8. Those that the row lacks at its end count as empty.
  StatusOr<Element> Convert(const Cells& cells) const;
  // The same values, as the next row of a builder that they fit.
  bool Fit(ColumnBuilder& builder) const { return builder.Accepts(keys_, dtypes_); }
  Status Append(const Cells& cells, ColumnBuilder& builder) const;

 private:
  struct Column {
    size_t index;
    CellParser parser;
  };

  std::vector<Key> keys_;
  std::vector<DType> dtypes_;
  std::vector<Column> columns_;
};

}  // namespace headrace::csv
