#include "headrace/formats/text/line_reader.h"

#include <algorithm>

#include "headrace/formats/text/encoding.h"

namespace headrace {

std::string_view Trim(std::string_view text) {
  while (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
  while (text.ends_with(' ') || text.ends_with('\t')) text.remove_suffix(1);
  return text;
}

Status TooLong(const char* what, uint64_t bytes_max) {
  return DataError(what, " has more than ", bytes_max, " bytes; max_record_bytes= sets that limit");
}

Status LineReader::Seek(Cut from) {
  if (from.offset <= place_.offset) return {};
  if (from.record > 0) {
    // Only a reader counts lines, so this is where one stood.
    HR_RETURN_IF_ERROR(bytes_.Seek(from.offset));
  } else {
    // The byte before tells whether a line starts here.
    HR_RETURN_IF_ERROR(bytes_.Seek(from.offset - 1));
    HR_RETURN_IF_ERROR(Read(0).status());
  }
  place_ = {bytes_.offset(), from.record};
  return {};
}

StatusOr<std::optional<Line>> LineReader::Next() {
  HR_ASSIGN_OR_RETURN(Line line, Read(line_bytes_max_));
  if (bytes_.offset() == place_.offset) return std::nullopt;
  place_ = {bytes_.offset(), place_.record + 1};
  // Concatenated files have byte-order marks at the starts of later lines.
  if (line.text.ok() && line.text->starts_with(kUtf8Mark))
    line.text->remove_prefix(kUtf8Mark.size());
  return line;
}

StatusOr<Line> LineReader::Read(uint64_t bytes_max) {
  constexpr uint64_t kReturnsMax = 2;  // Before an LF. They do not count for the limit.
  bool too_long = false;
  std::string_view text;
  size_t size = 0;
  while (true) {
    HR_ASSIGN_OR_RETURN(text, bytes_.Peek(size + 1));
    if (text.size() == size) break;
    size = FindLineEnd(text, ends_, size);
    too_long |= size > bytes_max && size - bytes_max > kReturnsMax;
    if (size < text.size()) break;
    if (!too_long) continue;
    bytes_.Consume(std::exchange(size, 0));
    if (stops_) return Line{place_, TooLong("the line", bytes_max)};
  }
  const bool finished = size < text.size();
  size_t end = size + (finished ? 1 : 0);
  if (finished && text[size] == '\r') {
    HR_ASSIGN_OR_RETURN(text, bytes_.Peek(end + 1));
    if (text.substr(end).starts_with('\n')) ++end;
  }
  bytes_.Consume(end);
  text = WithoutReturns(text.substr(0, size));
  if (too_long || text.size() > bytes_max) {
    return Line{place_, TooLong("the line", bytes_max), finished};
  }
  return Line{place_, text, finished};
}

StatusOr<std::optional<std::string>> FirstLine(ByteReader& bytes, const v1::Format& format) {
  HR_RETURN_IF_ERROR(StartText(bytes, format));
  LineReader lines(bytes, format.limits().record_bytes(), v1::Format::ANY);
  lines.StopAtLongLine();
  while (true) {
    HR_ASSIGN_OR_RETURN(const std::optional<Line> line, lines.Next());
    if (!line) return "";
    if (line->blank()) continue;
    const bool is_text = line->text.ok() && CheckUtf8(*line->text).ok() &&
                         line->text->find('\0') == std::string_view::npos;
    return is_text ? std::optional(std::string(*line->text)) : std::nullopt;
  }
}

}  // namespace headrace
