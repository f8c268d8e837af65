#include "headrace/formats/text/csv_header.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "headrace/formats/text/csv_cells.h"
#include "headrace/formats/text/line_reader.h"

namespace headrace::csv {
namespace {

constexpr int kFirstYear = 1800;
constexpr int kLastYear = 2200;

// With either decimal mark. Words such as "inf" do not count, since they may be names.
bool IsNumeral(std::string_view cell) {
  return std::ranges::any_of(cell, absl::ascii_isdigit) &&
         (ParseFloat(cell, false) || ParseFloat(cell, true));
}

std::optional<int> WholeNumeral(std::string_view cell) {
  int value = 0;
  return absl::SimpleAtoi(Piece(cell), &value) ? std::optional(value) : std::nullopt;
}

bool IsYear(std::string_view cell) {
  const int value = WholeNumeral(cell).value_or(0);
  return value >= kFirstYear && value <= kLastYear;
}

// What a column's cells below the first row are. Missing values do not count.
struct Contents {
  void Add(std::string_view cell) {
    if (cell.empty() || IsWordForMissing(cell)) return;
    (IsNumeral(cell) ? has_numbers : has_text) = true;
    has_years |= IsYear(cell);
    has_fractions |= IsNumeral(cell) && !WholeNumeral(cell);
  }

  bool has_numbers = false;
  bool has_text = false;
  bool has_years = false;
  bool has_fractions = false;
};

bool IsNamedInOptions(std::string_view name, const v1::Format::Csv& options) {
  return std::ranges::find(options.fields(), name) != options.fields().end() ||
         std::ranges::any_of(options.columns(),
                             [&](const auto& column) { return column.name() == name; });
}

// pandas numbers columns that have no names from 0, and leaves its index's name blank.
bool IsNumberedByPandas(std::span<const std::string_view> first, std::span<const Contents> below) {
  const bool has_index = first[0].empty();
  if (has_index) first = first.subspan(1);
  for (size_t i = 0; i < first.size(); ++i) {
    if (first[i] != std::to_string(i)) return false;
  }
  const auto is_unlike = [](const Contents& column) {
    return column.has_fractions || column.has_text;
  };
  return has_index || (first.size() > 2 && std::ranges::all_of(below, is_unlike));
}

}  // namespace

FirstRow JudgeFirstRow(std::span<const std::string_view> rows, Dialect dialect,
                       const v1::Format::Csv& options) {
  Cells header;
  header.Split(rows[0], dialect).IgnoreError();
  std::vector<std::string_view> first(std::min(header.used(), kColumnsMax));
  for (size_t i = 0; i < first.size(); ++i) first[i] = Trim(header[i]);
  if (first.empty()) return FirstRow::kUnclear;

  std::vector<Contents> below(first.size());
  Cells cells;
  for (const std::string_view row : rows.subspan(1)) {
    if (!cells.Split(row, dialect).ok()) continue;
    for (size_t i = 0; i < std::min(cells.size(), below.size()); ++i) below[i].Add(Trim(cells[i]));
  }

  size_t like_data = 0;
  size_t years = 0;  // Above numbers that are none, as in "country,2019,2020".
  for (size_t i = 0; i < first.size(); ++i) {
    if (IsNamedInOptions(first[i], options)) return FirstRow::kHeader;
    if (first[i].empty() || IsWordForMissing(first[i])) continue;
    if (IsNumeral(first[i])) {
      like_data += below[i].has_numbers || !below[i].has_text;
      years += IsYear(first[i]) && below[i].has_numbers && !below[i].has_years;
    } else if (below[i].has_numbers && !below[i].has_text &&
               std::ranges::any_of(first[i], [](char c) { return !absl::ascii_ispunct(c); })) {
      return FirstRow::kHeader;
    }
  }
  if (like_data == 0) return FirstRow::kUnclear;
  const bool are_labels = (years > 1 && years == like_data) || IsNumberedByPandas(first, below);
  return are_labels ? FirstRow::kHeader : FirstRow::kData;
}

}  // namespace headrace::csv
