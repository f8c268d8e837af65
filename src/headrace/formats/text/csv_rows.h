// The syntax of CSV: RFC 4180, but a quotation mark within a cell that does not start with one is
// an ordinary character.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/base/status.h"
#include "headrace/formats/text/line_ends.h"

namespace headrace::csv {

struct Dialect {
  char delimiter = ',';
  bool quoted = true;
  bool spaced = false;  // Spaces at a cell's start are not part of it.
  LineEnds line_ends = v1::Format::LF;
};

// Finds the end of one row, in text that may arrive in pieces.
class RowScanner {
 public:
  explicit RowScanner(Dialect dialect) : dialect_(dialect) {}

  // `text` starts with the row, and is longer on each call. True once it has the row's line end.
  bool Scan(std::string_view text);

  // So far, and without the line end, but for what WithoutReturns takes off.
  size_t size() const { return size_; }
  bool in_quotes() const { return in_quotes_; }
  // The lines that the row lies on.
  uint64_t CountLines(std::string_view text) const;

 private:
  bool OpensQuotes(std::string_view text, size_t index) const;

  Dialect dialect_;
  size_t size_ = 0;
  size_t line_end_ = 0;  // There is none from size_ up to here.
  size_t closed_ = 0;    // Just after the last closing quotation mark, or zero.
  bool in_quotes_ = false;
};

// Whether it has only delimiters and spaces.
bool IsEmptyRow(std::string_view row, Dialect dialect);

// Whether every line of `row` that is not empty has `cells` cells, if quotation marks are taken for
// ordinary characters.
bool FitsUnquoted(std::string_view row, Dialect dialect, size_t cells);
// Whether `row` starts or ends with a number, such as an id or a label, and none of its other lines
// does. Those are then no rows of their own.
bool HasOneNumberedLine(std::string_view row, Dialect dialect);

inline constexpr size_t kColumnsMax = 1 << 20;

// The cells of one row at a time, without their quotation marks. Those past kColumnsMax are only
// counted.
class Cells {
 public:
  // The cells refer to `row`, which has no line end. After an error they are still all counted.
  Status Split(std::string_view row, Dialect dialect);

  size_t size() const { return cells_.size() + extra_; }
  std::string_view operator[](size_t index) const { return cells_[index]; }
  // Without the blank cells at the end.
  size_t used() const;
  // Whether a quoted cell has a doubled quotation mark.
  bool has_escapes() const { return !unescaped_.empty(); }

 private:
  void Add(std::string_view cell);
  // Takes a quoted cell off the start of `rest`.
  std::string_view TakeQuoted(std::string_view& rest);

  std::vector<std::string_view> cells_;
  size_t extra_ = 0;
  size_t used_extra_ = 0;  // Without the blank ones at the end.
  std::string unescaped_;
};

}  // namespace headrace::csv
