// From the text of one cell to its value.
#pragma once

#include <optional>
#include <string_view>

#include "headrace/proto/formats.pb.h"
#include "headrace/tensor/element.h"

namespace headrace::csv {

// Whether it is what R, Excel, pandas or a database writes for a missing value, such as "NA".
bool IsWordForMissing(std::string_view cell);

std::optional<double> ParseFloat(std::string_view cell, bool decimal_comma);

// Reads the cells of one column.
class CellParser {
 public:
  // Borrows both.
  CellParser(const v1::Format::Csv::Column& column, const v1::Format::Csv& options);

  DType dtype() const { return dtype_; }
  const std::string& name() const { return column_->name(); }

  // For a column of text: the cell, or what fills it.
  std::string_view Text(std::string_view cell) const;
  // For any other column: writes one item of dtype().
  Status Store(std::string_view cell, char* item) const;
  // For either.
  StatusOr<Element> Parse(std::string_view cell) const;

 private:
  bool IsListedAsMissing(std::string_view cell) const;
  bool TryStore(std::string_view cell, char* item) const;
  Status Refusal(std::string_view cell) const;

  const v1::Format::Csv::Column* column_;
  const v1::Format::Csv* options_;
  DType dtype_;
  bool decimal_comma_;
};

}  // namespace headrace::csv
