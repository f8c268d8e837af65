// Finds the delimiter and the header of a CSV file.
#pragma once

#include "headrace/formats/record_reader.h"
#include "headrace/formats/text/csv_rows.h"

namespace headrace::csv {

struct Layout {
  Dialect dialect;
  Cut start;               // Of the table: its header, or its first row if `names` are given.
  size_t usual_cells = 0;  // In the first rows below the header.
  // The header ends with blank names, and a row near the start has a value under one of them.
  bool uses_unnamed = false;
  // Neither the options nor the first rows show that quotation marks enclose cells.
  bool doubts_quotes = false;
};

// Called at the start of the text, and moves `bytes` to the table. What it finds depends on the
// file alone. It is an error, which names the option to pass, if the file can be read in two ways.
StatusOr<Layout> FindLayout(ByteReader& bytes, const v1::Format& format);

}  // namespace headrace::csv
