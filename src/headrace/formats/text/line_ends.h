// Where the lines of a text end: at LF and CRLF only, or also at a CR that stands alone.
#pragma once

#include <string_view>

#include "headrace/io/byte_reader.h"
#include "headrace/proto/formats.pb.h"

namespace headrace {

using LineEnds = v1::Format::LineEnds;

// Called at the start of the text, which it does not consume. Returns `given`, unless that is AUTO:
// then the first lines decide, and it is an error that names the option if they do not show which
// is meant. With `quoted`, what lies between quotation marks does not count.
StatusOr<LineEnds> ChooseLineEnds(ByteReader& bytes, LineEnds given, bool quoted = false);

// The index of the first LF from `from` on, or of a CR before it if `ends` is ANY. Else the size.
size_t FindLineEnd(std::string_view text, LineEnds ends, size_t from = 0);

// `line` is what precedes the index that FindLineEnd gives. Its last CRs belong to its end. There
// are two where a program on Windows has written CRLF in text mode.
inline std::string_view WithoutReturns(std::string_view line) {
  while (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

}  // namespace headrace
