#include "headrace/formats/text/csv_cells.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "headrace/formats/text/line_reader.h"
#include "headrace/formats/text/numbers.h"

namespace headrace::csv {
namespace {

// pandas writes 3 as "3.0" in a column that has empty cells.
bool StoreWhole(std::string_view cell, bool decimal_comma, DType dtype, char* item) {
  const char mark = decimal_comma ? ',' : '.';
  if (cell.size() > 2 && cell.ends_with('0') && cell[cell.size() - 2] == mark)
    cell.remove_suffix(2);
  if (int64_t value = 0; absl::SimpleAtoi(Piece(cell), &value)) {
    return StoreNumber(value, dtype, item);
  }
  uint64_t value = 0;
  return absl::SimpleAtoi(Piece(cell), &value) && StoreNumber(value, dtype, item);
}

}  // namespace

bool IsWordForMissing(std::string_view cell) {
  constexpr std::array kWords = {"NA", "N/A", "#N/A", "<NA>", "NaN", "null", "None", "\\N"};
  return std::ranges::any_of(
      kWords, [&](const char* word) { return absl::EqualsIgnoreCase(Piece(cell), word); });
}

std::optional<double> ParseFloat(std::string_view cell, bool decimal_comma) {
  std::string pointed;
  if (decimal_comma) {
    // A point would separate thousands.
    if (cell.find('.') != std::string_view::npos) return std::nullopt;
    pointed = cell;
    std::ranges::replace(pointed, ',', '.');
    cell = pointed;
  }
  double value = 0;
  return absl::SimpleAtod(Piece(cell), &value) ? std::optional(value) : std::nullopt;
}

CellParser::CellParser(const v1::Format::Csv::Column& column, const v1::Format::Csv& options)
    : column_(&column),
      options_(&options),
      dtype_(DTypeOf(column.type())),
      decimal_comma_(options.decimal() == ",") {}

std::string_view CellParser::Text(std::string_view cell) const {
  const bool fills = column_->has_fill() && (cell.empty() || IsListedAsMissing(Trim(cell)));
  return fills ? column_->fill() : cell;
}

Status CellParser::Store(std::string_view cell, char* item) const {
  cell = Trim(cell);
  if (!cell.empty() && !IsListedAsMissing(cell)) {
    if (TryStore(cell, item)) return {};
    if (!IsWordForMissing(cell)) return Refusal(cell);
  }
  if (column_->has_fill()) {
    return TryStore(column_->fill(), item) ? Status() : Refusal(column_->fill());
  }
  if (cell.empty()) return DataError("the cell is empty; fill= can give it a value");
  const char* kind = IsFloat(dtype_) ? "a float" : IsInteger(dtype_) ? "an int" : "a bool";
  return DataError(Quoted(cell), " is not ", kind,
                   " but a missing value; fill= can give it a value");
}

StatusOr<Element> CellParser::Parse(std::string_view cell) const {
  if (dtype_ == DType::kText) return Element(Blob{Blob::Kind::kText, Buffer::CopyOf(Text(cell))});
  std::array<char, sizeof(uint64_t)> item{};
  HR_RETURN_IF_ERROR(Store(cell, item.data()));
  return ScalarOf(dtype_, item.data());
}

bool CellParser::IsListedAsMissing(std::string_view cell) const {
  return std::ranges::find(options_->missing(), cell) != options_->missing().end();
}

bool CellParser::TryStore(std::string_view cell, char* item) const {
  if (IsInteger(dtype_)) return StoreWhole(cell, decimal_comma_, dtype_, item);
  if (IsFloat(dtype_)) {
    const std::optional<double> value = ParseFloat(cell, decimal_comma_);
    return value && StoreNumber(*value, dtype_, item);
  }
  bool value = false;
  if (!absl::SimpleAtob(Piece(cell), &value)) return false;
  *item = static_cast<char>(value);
  return true;
}

Status CellParser::Refusal(std::string_view cell) const {
  const bool is_number = ParseFloat(cell, decimal_comma_).has_value();
  const char* hint = is_number ? "" : "; if it stands for no value, pass missing= and fill=";
  if (dtype_ == DType::kBool) {
    return DataError(Quoted(cell), " is not a bool, such as true, no or 1", hint);
  }
  if (dtype_ == DType::kInt64) {
    return DataError(Quoted(cell), " is not an int of at most 64 bits", hint);
  }
  if (IsInteger(dtype_)) {
    return DataError(Quoted(cell), " is not an int that fits ", DTypeName(dtype_), hint);
  }
  if (is_number) return DataError(Quoted(cell), " is too large for ", DTypeName(dtype_));
  if (!ParseFloat(cell, !decimal_comma_)) return DataError(Quoted(cell), " is not a float", hint);
  const char* mark = decimal_comma_ ? "'.'" : "','";
  return DataError(Quoted(cell), " is not a float; if ", mark,
                   " is its decimal mark, pass decimal=", mark);
}

}  // namespace headrace::csv
