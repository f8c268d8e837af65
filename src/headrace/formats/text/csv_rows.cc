#include "headrace/formats/text/csv_rows.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "headrace/formats/text/line_reader.h"

namespace headrace::csv {

constexpr size_t kNone = std::string_view::npos;

bool RowScanner::Scan(std::string_view text) {
  while (size_ < text.size()) {
    if (!in_quotes_) line_end_ = FindLineEnd(text, dialect_.line_ends, std::max(line_end_, size_));
    const size_t end = in_quotes_ ? text.size() : line_end_;
    const size_t quote = dialect_.quoted ? text.substr(0, end).find('"', size_) : kNone;
    if (quote == kNone) {
      size_ = end;
      return end < text.size();
    }
    size_ = quote + 1;
    if (in_quotes_) closed_ = size_;
    in_quotes_ = !in_quotes_ && OpensQuotes(text, quote);
  }
  return false;
}

// A doubled mark closes the quotes and opens them again.
bool RowScanner::OpensQuotes(std::string_view text, size_t index) const {
  if (index == closed_) return true;
  while (dialect_.spaced && index > 0 && text[index - 1] == ' ') --index;
  return index == 0 || text[index - 1] == dialect_.delimiter;
}

uint64_t RowScanner::CountLines(std::string_view text) const {
  uint64_t lines = 1;
  text = text.substr(0, closed_);
  for (size_t end = FindLineEnd(text, v1::Format::ANY); end < text.size();
       end = FindLineEnd(text, v1::Format::ANY, end + 1)) {
    if (!text.substr(end).starts_with("\r\n")) ++lines;
  }
  return lines;
}

bool IsEmptyRow(std::string_view row, Dialect dialect) {
  return std::ranges::all_of(
      row, [&](char c) { return c == dialect.delimiter || c == ' ' || c == '\t'; });
}

bool FitsUnquoted(std::string_view row, Dialect dialect, size_t cells) {
  for (size_t start = 0, end = 0; start < row.size(); start = end + 1) {
    end = FindLineEnd(row, dialect.line_ends, start);
    const std::string_view line = WithoutReturns(row.substr(start, end - start));
    if (IsEmptyRow(line, dialect)) continue;
    if (std::cmp_not_equal(std::ranges::count(line, dialect.delimiter) + 1, cells)) return false;
  }
  return true;
}

bool HasOneNumberedLine(std::string_view row, Dialect dialect) {
  const auto is_number = [](std::string_view cell) {
    double number = 0;
    return absl::SimpleAtod(Piece(cell), &number);
  };
  size_t starting = 0;
  size_t ending = 0;
  for (size_t start = 0, end = 0; start < row.size(); start = end + 1) {
    end = FindLineEnd(row, dialect.line_ends, start);
    const std::string_view line = row.substr(start, end - start);
    starting += is_number(line.substr(0, line.find(dialect.delimiter)));
    ending += is_number(line.substr(line.rfind(dialect.delimiter) + 1));
  }
  return (starting == 1 && is_number(row.substr(0, row.find(dialect.delimiter)))) ||
         (ending == 1 && is_number(row.substr(row.rfind(dialect.delimiter) + 1)));
}

inline void Cells::Add(std::string_view cell) {
  if (cells_.size() < kColumnsMax) return cells_.push_back(cell);
  ++extra_;
  if (!Trim(cell).empty()) used_extra_ = extra_;
}

Status Cells::Split(std::string_view row, Dialect dialect) {
  cells_.clear();
  extra_ = used_extra_ = 0;
  unescaped_.clear();
  Status status;
  while (true) {
    while (dialect.spaced && row.starts_with(' ')) row.remove_prefix(1);
    const bool quoted = dialect.quoted && row.starts_with('"');
    if (quoted) Add(TakeQuoted(row));
    const size_t end = row.find(dialect.delimiter);
    if (!quoted) {
      Add(row.substr(0, end));
    } else if (status.ok() && !Trim(row.substr(0, end)).empty()) {
      status = DataError("cell ", size(), " goes on after its closing quotation mark; ",
                         "if the file does not quote its cells, pass quoted=False");
    }
    if (end == kNone) return status;
    row.remove_prefix(end + 1);
  }
}

std::string_view Cells::TakeQuoted(std::string_view& rest) {
  const size_t start = unescaped_.size();
  while (true) {
    const size_t quote = std::min(rest.find('"', 1), rest.size());
    const std::string_view part = rest.substr(1, quote - 1);
    const size_t room = rest.size();
    rest.remove_prefix(std::min(quote + 1, rest.size()));
    const bool doubled = rest.starts_with('"');
    if (!doubled && unescaped_.size() == start) return part;
    // Room for the rest of the row, so that the earlier cells never move.
    if (unescaped_.empty()) unescaped_.reserve(room);
    unescaped_ += part;
    if (!doubled) return std::string_view(unescaped_).substr(start);
    unescaped_ += '"';
  }
}

size_t Cells::used() const {
  if (used_extra_ > 0) return cells_.size() + used_extra_;
  size_t count = cells_.size();
  while (count > 0 && Trim(cells_[count - 1]).empty()) --count;
  return count;
}

}  // namespace headrace::csv
