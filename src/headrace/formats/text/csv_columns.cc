#include "headrace/formats/text/csv_columns.h"

#include <algorithm>
#include <unordered_map>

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

}  // namespace

std::vector<std::string> NamesOf(const Cells& header, size_t count) {
  std::vector<std::string> names(count);
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] = Trim(header[i]);
    if (names[i].empty()) names[i] = absl::StrCat("column_", i + 1);
  }
  return names;
}

StatusOr<Columns> Columns::Choose(const std::vector<std::string>& names,
                                  const v1::Format::Csv& options) {
  struct Found {
    size_t index;
    const ColumnOptions* options;
  };
  std::unordered_map<std::string_view, Found> by_name;
  for (size_t i = 0; i < names.size(); ++i) {
    const Found column{i, &ColumnOptions::default_instance()};
    if (!by_name.try_emplace(names[i], column).second) by_name[names[i]].index = kTwice;
  }
  for (const ColumnOptions& given : options.columns()) {
    if (!by_name.contains(given.name())) return NoSuchColumn(given.name(), names);
    by_name[given.name()].options = &given;
  }
  Columns result;
  const std::vector<std::string> fields(options.fields().begin(), options.fields().end());
  for (const std::string& name : fields.empty() ? names : fields) {
    if (!by_name.contains(name)) return NoSuchColumn(name, names);
    if (by_name[name].index == kTwice) {
      return DataError("its header has ", Quoted(name),
                       " twice; choose other columns with fields=, ",
                       "or replace the header with names= and skip_rows=");
    }
    result.keys_.emplace_back(name);
    result.columns_.push_back({by_name[name].index, CellParser(*by_name[name].options, options)});
    result.dtypes_.push_back(result.columns_.back().parser.dtype());
  }
  return result;
}

StatusOr<Element> Columns::Convert(const Cells& cells) const {
  Nest dict{.keys = keys_};
  dict.items.reserve(columns_.size());
  for (const auto& [index, parser] : columns_) {
    StatusOr<Element> value = parser.Parse(index < cells.size() ? cells[index] : "");
    if (!value.ok()) return WithContext(value.status(), "column " + Quoted(parser.name()));
    dict.items.push_back(*std::move(value));
  }
  return Element(std::move(dict));
}

Status Columns::Append(const Cells& cells, ColumnBuilder& builder) const {
  for (size_t field = 0; field < columns_.size(); ++field) {
    const auto& [index, parser] = columns_[field];
    const std::string_view cell = index < cells.size() ? cells[index] : "";
    if (parser.dtype() == DType::kText) {
      builder.SetText(field, parser.Text(cell));
    } else if (const Status status = parser.Store(cell, builder.NumberAt(field)); !status.ok()) {
      return WithContext(status, "column " + Quoted(parser.name()));
    }
  }
  builder.EndRow();
  return {};
}

}  // namespace headrace::csv
