// Tells a CSV file's header from its data.
#pragma once

#include <span>
#include <string_view>

#include "headrace/formats/text/csv_rows.h"

namespace headrace::csv {

enum class FirstRow {
  kHeader,   // The options name its cells, or they are of another kind than those below them.
  kData,     // It has numbers where the rows below have them.
  kUnclear,  // As in a table that has only text.
};

// `rows` are the first of a table, without their line ends. There is at least one.
FirstRow JudgeFirstRow(std::span<const std::string_view> rows, Dialect dialect,
                       const v1::Format::Csv& options);

}  // namespace headrace::csv
