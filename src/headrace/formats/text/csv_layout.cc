#include "headrace/formats/text/csv_layout.h"

#include <algorithm>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "headrace/formats/text/csv_header.h"
#include "headrace/formats/text/line_reader.h"
#include "headrace/io/url.h"

namespace headrace::csv {
namespace {

constexpr std::string_view kDelimiters = ",;\t|";
// In a file of one column all fit alike, and the first is chosen.
constexpr std::string_view kTsvDelimiters = "\t,;|";
constexpr size_t kSampleRows = 32;
constexpr size_t kSampleBytesMin = 4 << 10;
constexpr size_t kSampleBytesMax = 1 << 20;

// What matters here of a row that is not empty.
struct Outline {
  // A lone cell, unless it stands beside the nameless index that pandas writes.
  bool may_be_title() const { return filled == 1 && !(cells == 2 && used == 2); }

  Cut start;  // Within the sample.
  std::string_view text;
  bool after_gap = false;
  bool has_words = false;  // More than one.
  bool spaced = false;     // A space follows each delimiter.
  bool well_quoted = false;
  bool has_escapes = false;
  size_t cells = 0;
  size_t used = 0;
  size_t filled = 0;
  size_t numbers = 0;
};

// The file's first rows, as split by one candidate delimiter.
struct Reading {
  auto score() const { return std::tuple(agreeing, agreeing > 0 ? rows[top].used : 0); }

  Dialect dialect;
  std::vector<Outline> rows;
  size_t top = 0;       // The first row of the table.
  size_t agreeing = 0;  // The rows that are as wide as that one. Zero if there is just one column.
};

Outline OutlineOf(std::string_view row, Dialect dialect) {
  Cells cells;
  Outline outline{.text = row,
                  .has_words = Trim(row).find(' ') != std::string_view::npos,
                  .well_quoted = cells.Split(row, dialect).ok(),
                  .has_escapes = cells.has_escapes(),
                  .cells = cells.size(),
                  .used = cells.used()};
  outline.spaced = outline.used > 1 && dialect.delimiter != '\t';
  for (size_t i = 0; i < std::min(outline.used, kColumnsMax); ++i) {
    double number = 0;
    outline.filled += !Trim(cells[i]).empty();
    outline.numbers += absl::SimpleAtod(Piece(cells[i]), &number);
    outline.spaced &= i == 0 || cells[i].starts_with(' ');
  }
  return outline;
}

// `whole` says that the file ends with the sample.
std::vector<Outline> Outlines(std::string_view sample, bool whole, Dialect dialect) {
  std::vector<Outline> rows;
  bool after_gap = false;
  for (Cut place; place.offset < sample.size() && rows.size() < kSampleRows;) {
    const std::string_view rest = sample.substr(place.offset);
    RowScanner scanner(dialect);
    if (!scanner.Scan(rest) && !whole && !rows.empty()) break;
    Outline row = OutlineOf(WithoutReturns(rest.substr(0, scanner.size())), dialect);
    row.start = place;
    row.after_gap = std::exchange(after_gap, row.filled == 0);
    if (row.filled > 0) rows.push_back(row);
    place.offset += scanner.size() + (rest.substr(scanner.size()).starts_with("\r\n") ? 2 : 1);
    place.record += scanner.CountLines(rest);
  }
  return rows;
}

Reading Read(std::string_view sample, bool whole, Dialect dialect, const v1::Format::Csv& options) {
  Reading reading{dialect, Outlines(sample, whole, dialect)};
  std::vector<Outline>& rows = reading.rows;
  size_t top = 0;
  if (options.names().empty() && !options.has_skip_rows()) {
    while (top < rows.size() && rows[top].may_be_title()) ++top;
  }
  if (top == rows.size()) return reading;
  if (options.names().empty() && rows[top].spaced) {
    reading.dialect.spaced = true;
    rows = Outlines(sample, whole, reading.dialect);
    if (top >= rows.size()) return reading;
  }
  const size_t width = options.names().empty() ? rows[top].used : options.names().size();
  const size_t agreeing = std::count_if(rows.begin() + top, rows.end(), [&](const Outline& row) {
    const bool as_header = options.names().empty() && row.cells == rows[top].cells;
    return row.well_quoted && row.cells >= width && (row.used <= width || as_header);
  });
  // A file of one column stays one column, even if a few later rows contain the delimiter.
  if (width < 2 || (top > 0 && (2 * agreeing <= rows.size() - top || agreeing < 2))) return reading;
  reading.top = top;
  reading.agreeing = agreeing;
  return reading;
}

StatusOr<Reading> ChooseReading(std::string_view sample, bool whole, std::string_view delimiters,
                                LineEnds ends, const v1::Format::Csv& options) {
  std::vector<Reading> readings;
  for (const char delimiter : delimiters) {
    const Dialect dialect{.delimiter = delimiter, .quoted = !options.unquoted(), .line_ends = ends};
    readings.push_back(Read(sample, whole, dialect, options));
  }
  const Reading& best = *std::ranges::max_element(readings, {}, &Reading::score);
  for (const Reading& other : readings) {
    if (&other == &best || best.agreeing < 2 || other.agreeing != best.agreeing) continue;
    return DataError("both ", Quoted({&best.dialect.delimiter, 1}), " and ",
                     Quoted({&other.dialect.delimiter, 1}),
                     " could separate its cells; pass delimiter=");
  }
  return best;
}

FirstRow JudgeTop(const Reading& reading, const v1::Format::Csv& options) {
  std::vector<std::string_view> texts;
  for (const Outline& row : std::span(reading.rows).subspan(reading.top)) texts.push_back(row.text);
  return JudgeFirstRow(texts, reading.dialect, options);
}

// A title line could also be the header of a single column whose cells contain the delimiter.
bool HasClearTitle(const Reading& reading, FirstRow top) {
  const Outline& title = reading.rows[0];
  const Outline& header = reading.rows[reading.top];
  if (top == FirstRow::kData) return false;
  if (header.after_gap && !reading.rows[reading.top + 1].after_gap) return true;
  if (top == FirstRow::kHeader && (header.after_gap || title.has_words)) return true;
  return header.numbers == 0 && (title.cells > 1 || title.text.starts_with("# "));
}

// Whether the rows come from a writer that quotes cells, and not from one that leaves quotation
// marks as they are.
bool ShowsQuoting(const Reading& reading, size_t cells) {
  const std::span rows = std::span(reading.rows).subspan(reading.top);
  size_t with_marks = 0;
  for (const Outline& row : rows) {
    if (!row.well_quoted || row.cells != cells || row.text.find('"') == row.text.npos) continue;
    if (row.has_escapes || !FitsUnquoted(row.text, reading.dialect, cells)) return true;
    const bool one_line = FindLineEnd(row.text, reading.dialect.line_ends) == row.text.size();
    // Cells hold commas far more often than tabs.
    with_marks += one_line || reading.dialect.delimiter != '\t';
  }
  return with_marks > 2 && 2 * with_marks > rows.size();
}

// `bytes` is at a header that has `named` names, and then only blank ones.
StatusOr<bool> UsesUnnamed(ByteReader& bytes, Dialect dialect, size_t named, size_t header_cells) {
  HR_ASSIGN_OR_RETURN(std::string_view rest, bytes.Peek(kSampleBytesMax));
  rest = rest.substr(0, kSampleBytesMax);
  Cells cells;
  while (!rest.empty()) {
    RowScanner scanner(dialect);
    scanner.Scan(rest);
    const bool split = cells.Split(WithoutReturns(rest.substr(0, scanner.size())), dialect).ok();
    if (split && cells.size() == header_cells && cells.used() > named) return true;
    rest.remove_prefix(std::min(scanner.size() + 1, rest.size()));
  }
  return false;
}

// A title that contains the delimiter looks like a header. Only the blank line and the real header
// after it show the difference.
bool MayStartWithTitle(std::span<const Outline> rows) {
  return rows.size() > 2 && rows[1].after_gap && rows[1].numbers == 0 && !rows[2].after_gap &&
         rows[2].numbers > 0;
}

size_t UsualCells(std::span<const Outline> rows) {
  for (const Outline& row : rows) {
    const size_t count = std::ranges::count(rows, row.cells, &Outline::cells);
    if (2 * count > rows.size()) return row.cells;
  }
  return 0;
}

// The size of a start of the text that has enough lines.
StatusOr<size_t> SampleSize(ByteReader& bytes) {
  for (size_t size = kSampleBytesMin;; size *= 4) {
    HR_ASSIGN_OR_RETURN(std::string_view text, bytes.Peek(size));
    text = text.substr(0, size);
    const size_t lines = std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r'));
    if (text.size() < size || lines >= kSampleRows || size >= kSampleBytesMax) return size;
  }
}

// Passes over Excel's line "sep=;". Returns its delimiter, or nothing.
StatusOr<std::string> TakeDeclaredDelimiter(ByteReader& bytes, LineReader& lines) {
  HR_ASSIGN_OR_RETURN(std::string_view line, bytes.Peek(16));
  line = line.substr(0, FindLineEnd(line.substr(0, 16), v1::Format::ANY));
  if (line.starts_with('"') && line.ends_with('"')) line = line.substr(1, line.size() - 2);
  if (line.size() != 5 || !absl::StartsWithIgnoreCase(Piece(line), "sep=")) return "";
  std::string delimiter(line.substr(4));
  HR_RETURN_IF_ERROR(lines.Next().status());
  return delimiter;
}

// The delimiters that the file may have. Passes over the lines above the table that are known.
StatusOr<std::string> TakePreamble(ByteReader& bytes, LineReader& lines,
                                   const v1::Format::Csv& options) {
  HR_ASSIGN_OR_RETURN(std::string delimiters, TakeDeclaredDelimiter(bytes, lines));
  if (!options.delimiter().empty()) delimiters = options.delimiter();
  if (delimiters.size() > 1 || delimiters.find_first_of("\"\r\n") != std::string::npos) {
    return DataError(Quoted(delimiters), " cannot be a delimiter");
  }
  while (lines.Tell().record < options.skip_rows()) {
    HR_ASSIGN_OR_RETURN(const std::optional<Line> line, lines.Next());
    if (!line) break;
  }
  if (!delimiters.empty()) return delimiters;
  const std::string path = absl::AsciiStrToLower(RedactUrl(bytes.file().path));
  const bool is_tsv = path.find(".tsv", path.rfind('/') + 1) != std::string::npos;
  return std::string(is_tsv ? kTsvDelimiters : kDelimiters);
}

// Refuses a file whose header could be another row than the reading's top one, or none.
// `first_line` counts the lines above the sample.
Status CheckHeader(const Reading& reading, uint64_t first_line, const v1::Format::Csv& options) {
  if (options.has_skip_rows() && options.skip_rows() == 0) return {};
  const FirstRow top = JudgeTop(reading, options);
  const bool may_be_title =
      !options.has_skip_rows() && reading.agreeing > 0 && MayStartWithTitle(reading.rows);
  if (reading.top == 0 ? may_be_title : !HasClearTitle(reading, top)) {
    const uint64_t line = first_line + reading.rows[std::max<size_t>(reading.top, 1)].start.record;
    return DataError("the table seems to start on line ", line + 1, "; pass skip_rows=", line,
                     " if that is its header, or skip_rows=0 if the first row is");
  }
  if (top != FirstRow::kData) return {};
  return DataError("its first row looks like data, not like a header: ",
                   Quoted(reading.rows[reading.top].text), "; pass names= to name the columns, or ",
                   options.has_skip_rows() ? "list one in types= or fields=" : "skip_rows=0",
                   " if it is the header");
}

}  // namespace

StatusOr<Layout> FindLayout(ByteReader& bytes, const v1::Format& format) {
  const v1::Format::Csv& options = format.csv();
  HR_ASSIGN_OR_RETURN(const LineEnds ends,
                      ChooseLineEnds(bytes, options.line_ends(), !options.unquoted()));
  LineReader lines(bytes, 0, ends);
  HR_ASSIGN_OR_RETURN(const std::string delimiters, TakePreamble(bytes, lines, options));
  HR_ASSIGN_OR_RETURN(const size_t size, SampleSize(bytes));
  HR_ASSIGN_OR_RETURN(const std::string_view text, bytes.Peek(size));
  HR_ASSIGN_OR_RETURN(const Reading reading, ChooseReading(text.substr(0, size), text.size() < size,
                                                           delimiters, ends, options));
  Layout layout{reading.dialect, lines.Tell()};
  if (reading.rows.empty()) return layout;
  const bool has_header = options.names().empty();
  const Outline& top = reading.rows[reading.top];
  layout.usual_cells = UsualCells(std::span(reading.rows).subspan(reading.top + has_header));
  const size_t cells = layout.usual_cells > 0 ? layout.usual_cells : top.cells;
  const bool quotes_header = has_header && top.well_quoted && top.text.starts_with('"');
  layout.doubts_quotes = !options.has_unquoted() && !quotes_header && !ShowsQuoting(reading, cells);
  if (!has_header) return layout;

  HR_RETURN_IF_ERROR(CheckHeader(reading, layout.start.record, options));
  if (reading.top > 0) {
    layout.start = {layout.start.offset + top.start.offset, layout.start.record + top.start.record};
    bytes.Consume(top.start.offset);
  }
  if (top.used < top.cells && options.fields().empty()) {
    HR_ASSIGN_OR_RETURN(layout.uses_unnamed,
                        UsesUnnamed(bytes, layout.dialect, top.used, top.cells));
  }
  return layout;
}

}  // namespace headrace::csv
