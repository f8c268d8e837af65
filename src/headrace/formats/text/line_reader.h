// Reads a text line by line.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "headrace/formats/record_reader.h"
#include "headrace/formats/text/line_ends.h"

namespace headrace {

// Without spaces and tabs at its ends.
std::string_view Trim(std::string_view text);
Status TooLong(const char* what, uint64_t bytes_max);

struct Line {
  bool blank() const { return text.ok() && text->find_first_not_of(" \t\r") == text->npos; }

  Cut start;
  StatusOr<std::string_view> text;  // A DataError if it is too long.
  bool finished = false;            // By a line end, and not by the file's.
};

class LineReader {
 public:
  // Borrows `bytes`, which is at the start of the first line. `ends` is from ChooseLineEnds.
  LineReader(ByteReader& bytes, uint64_t line_bytes_max, LineEnds ends)
      : bytes_(bytes), line_bytes_max_(line_bytes_max), ends_(ends), place_{bytes.offset()} {}

  // Moves to the first line that starts at or after `from.offset`.
  Status Seek(Cut from);
  // None at the end. The text lasts until `bytes` is used again.
  StatusOr<std::optional<Line>> Next();
  // From here on, Next stops within a line that is too long, and cannot go on from there.
  void StopAtLongLine() { stops_ = true; }
  // See RecordReader::MoveTo.
  void MoveTo(Cut start) { place_ = start; }
  Cut Tell() const { return place_; }

 private:
  // Holds little more than `bytes_max` at a time.
  StatusOr<Line> Read(uint64_t bytes_max);

  ByteReader& bytes_;
  uint64_t line_bytes_max_;
  LineEnds ends_;
  Cut place_;
  bool stops_ = false;
};

// For sniffing, at a file's start: its first line that is not blank, or else "". None if that line
// is not text.
StatusOr<std::optional<std::string>> FirstLine(ByteReader& bytes, const v1::Format& format);

}  // namespace headrace
