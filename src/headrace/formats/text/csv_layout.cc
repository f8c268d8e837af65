#include "headrace/formats/text/csv_layout.h"

#include <algorithm>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "headrace/formats/text/line_reader.h"

namespace headrace::csv {
namespace {

constexpr std::string_view kDelimiters = ",;\t|";
constexpr size_t kSampleRows = 32;
constexpr size_t kSampleBytesMin = 4 << 10;
constexpr size_t kSampleBytesMax = 1 << 20;

// What matters here of a row that is not empty.
struct Outline {
  // A lone cell, unless it stands beside the nameless index that pandas writes.
  bool may_be_title() const { return filled == 1 && !(cells == 2 && used == 2); }

  Cut start;  // Within the sample.
  bool after_gap = false;
  bool has_words = false;  // More than one.
  bool spaced = false;     // A space follows each delimiter.
  bool well_quoted = false;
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
  Outline outline{.has_words = Trim(row).find(' ') != std::string_view::npos,
                  .well_quoted = cells.Split(row, dialect).ok(),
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
    Outline row = OutlineOf(rest.substr(0, scanner.size()), dialect);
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
    return row.well_quoted && row.cells >= width && row.used <= width;
  });
  // A file of one column stays one column, even if a few later rows contain the delimiter.
  if (width < 2 || (top > 0 && (2 * agreeing <= rows.size() - top || agreeing < 2))) return reading;
  reading.top = top;
  reading.agreeing = agreeing;
  return reading;
}

StatusOr<Reading> ChooseReading(std::string_view sample, bool whole, std::string_view delimiters,
                                const v1::Format::Csv& options) {
  std::vector<Reading> readings;
  for (const char delimiter : delimiters) {
    readings.push_back(Read(sample, whole, {delimiter, !options.unquoted()}, options));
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

// A title line could also be the header of a single column whose cells contain the delimiter.
bool HasClearTitle(const Reading& reading) {
  const Outline& title = reading.rows[0];
  const Outline& header = reading.rows[reading.top];
  if (header.after_gap) return header.numbers < header.filled;
  return header.numbers == 0 && !reading.dialect.spaced && (title.has_words || title.cells > 1);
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
  line = line.substr(0, FindLineEnd(line.substr(0, 16)));
  if (line.starts_with('"') && line.ends_with('"')) line = line.substr(1, line.size() - 2);
  if (line.size() != 5 || !absl::StartsWithIgnoreCase(Piece(line), "sep=")) return "";
  std::string delimiter(line.substr(4));
  HR_RETURN_IF_ERROR(lines.Next().status());
  return delimiter;
}

}  // namespace

StatusOr<Layout> FindLayout(ByteReader& bytes, const v1::Format& format) {
  const v1::Format::Csv& options = format.csv();
  LineReader lines(bytes, 0);
  HR_ASSIGN_OR_RETURN(std::string delimiters, TakeDeclaredDelimiter(bytes, lines));
  if (!options.delimiter().empty()) delimiters = options.delimiter();
  if (delimiters.size() > 1 || delimiters.find_first_of("\"\r\n") != std::string::npos) {
    return DataError(Quoted(delimiters), " cannot be a delimiter");
  }
  if (delimiters.empty()) delimiters = kDelimiters;
  while (lines.Tell().record < options.skip_rows()) {
    HR_ASSIGN_OR_RETURN(const std::optional<Line> line, lines.Next());
    if (!line) break;
  }

  HR_ASSIGN_OR_RETURN(const size_t size, SampleSize(bytes));
  HR_ASSIGN_OR_RETURN(const std::string_view text, bytes.Peek(size));
  HR_ASSIGN_OR_RETURN(const Reading reading,
                      ChooseReading(text.substr(0, size), text.size() < size, delimiters, options));
  Layout layout{reading.dialect, lines.Tell()};
  if (reading.rows.empty()) return layout;
  layout.usual_cells =
      UsualCells(std::span(reading.rows).subspan(reading.top + (options.names().empty() ? 1 : 0)));
  const bool is_guessed = options.names().empty() && !options.has_skip_rows();
  if (reading.top == 0 && !(is_guessed && reading.agreeing > 0 && MayStartWithTitle(reading.rows)))
    return layout;

  const Cut header = reading.rows[std::max<size_t>(reading.top, 1)].start;
  layout.start = {layout.start.offset + header.offset, layout.start.record + header.record};
  if (reading.top == 0 || !HasClearTitle(reading)) {
    return DataError("the table seems to start on line ", layout.start.record + 1,
                     "; pass skip_rows=", layout.start.record,
                     " if that is its header, or skip_rows=0 if the first row is");
  }
  bytes.Consume(header.offset);
  return layout;
}

}  // namespace headrace::csv
