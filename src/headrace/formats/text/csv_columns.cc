#include "headrace/formats/text/csv_columns.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "absl/strings/numbers.h"
#include "headrace/formats/text/line_reader.h"

namespace headrace::csv {
namespace {

using ColumnOptions = v1::Format::Csv::Column;

constexpr size_t kTwice = SIZE_MAX;
constexpr size_t kListedNamesMax = 20;

Status NoSuchColumn(std::string_view name, const std::vector<std::string>& names) {
  std::string listed;
  for (size_t i = 0; i < std::min(names.size(), kListedNamesMax); ++i) {
    absl::StrAppend(&listed, i > 0 ? ", " : "", Quoted(names[i]));
  }
  return DataError("it has no column ", Quoted(name), ", only ", listed,
                   names.size() > kListedNamesMax ? " and more" : "",
                   "; if that is not its header, pass skip_rows=, delimiter= or names=");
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

// pandas writes 3 as "3.0" in a column that has empty cells.
std::optional<int64_t> ParseInt(std::string_view cell, bool decimal_comma) {
  const char mark = decimal_comma ? ',' : '.';
  if (cell.size() > 2 && cell.ends_with('0') && cell[cell.size() - 2] == mark)
    cell.remove_suffix(2);
  int64_t value = 0;
  return absl::SimpleAtoi(Piece(cell), &value) ? std::optional(value) : std::nullopt;
}

StatusOr<Element> ConvertCell(std::string_view cell, const ColumnOptions& column,
                              bool decimal_comma) {
  const bool text = column.type() == ColumnOptions::TEXT;
  if (!text) cell = Trim(cell);
  if (cell.empty()) cell = column.fill();
  if (text) return Element(Blob{Blob::Kind::kText, Buffer::CopyOf(cell)});
  if (cell.empty()) return DataError("the cell is empty; fill= can give it a value");
  if (column.type() == ColumnOptions::BOOL) {
    if (bool value = false; absl::SimpleAtob(Piece(cell), &value)) return Element(value);
    return DataError(Quoted(cell), " is not a bool, such as true, no or 1");
  }
  if (column.type() == ColumnOptions::INT64) {
    if (const std::optional<int64_t> value = ParseInt(cell, decimal_comma)) return Element(*value);
    return DataError(Quoted(cell), " is not an int of at most 64 bits");
  }
  if (const std::optional<double> value = ParseFloat(cell, decimal_comma)) return Element(*value);
  if (!ParseFloat(cell, !decimal_comma)) return DataError(Quoted(cell), " is not a float");
  const char* mark = decimal_comma ? "'.'" : "','";
  return DataError(Quoted(cell), " is not a float; if ", mark,
                   " is its decimal mark, pass decimal=", mark);
}

}  // namespace

std::vector<std::string> NamesOf(const Cells& header) {
  std::vector<std::string> names(header.used());
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] = Trim(header[i]);
    if (names[i].empty()) names[i] = absl::StrCat("column_", i + 1);
  }
  return names;
}

StatusOr<Columns> Columns::Choose(const std::vector<std::string>& names,
                                  const v1::Format::Csv& options) {
  std::unordered_map<std::string_view, Column> by_name;
  for (size_t i = 0; i < names.size(); ++i) {
    const Column column{i, &ColumnOptions::default_instance()};
    if (!by_name.try_emplace(names[i], column).second) by_name[names[i]].index = kTwice;
  }
  for (const ColumnOptions& given : options.columns()) {
    if (!by_name.contains(given.name())) return NoSuchColumn(given.name(), names);
    by_name[given.name()].options = &given;
  }
  Columns result;
  result.decimal_comma_ = options.decimal() == ",";
  const std::vector<std::string> fields(options.fields().begin(), options.fields().end());
  for (const std::string& name : fields.empty() ? names : fields) {
    if (!by_name.contains(name)) return NoSuchColumn(name, names);
    if (by_name[name].index == kTwice) {
      return DataError("its header has ", Quoted(name),
                       " twice; choose other columns with fields=, ",
                       "or replace the header with names= and skip_rows=");
    }
    result.keys_.emplace_back(name);
    result.columns_.push_back(by_name[name]);
  }
  return result;
}

StatusOr<Element> Columns::Convert(const Cells& cells) const {
  Nest dict{.keys = keys_};
  dict.items.reserve(columns_.size());
  for (const auto& [index, options] : columns_) {
    StatusOr<Element> value = ConvertCell(cells[index], *options, decimal_comma_);
    if (!value.ok()) return WithContext(value.status(), "column " + Quoted(options->name()));
    dict.items.push_back(*std::move(value));
  }
  return Element(std::move(dict));
}

}  // namespace headrace::csv
