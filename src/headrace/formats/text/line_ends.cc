#include "headrace/formats/text/line_ends.h"

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

constexpr size_t kFirstLookBytes = 256;
constexpr size_t kLastLookBytes = 1 << 20;

struct EndCounts {
  size_t feeds = 0;
  size_t lone_returns = 0;
};

// `whole` says that the file ends with `text`.
EndCounts CountEnds(std::string_view text, bool whole, bool quoted) {
  EndCounts counts;
  bool in_quotes = false;
  char previous = 0;
  for (const char c : text) {
    if (std::exchange(previous, c) == '\r' && !in_quotes && c != '\r' && c != '\n') {
      ++counts.lone_returns;
    }
    in_quotes ^= quoted && c == '"';
    counts.feeds += c == '\n' && !in_quotes;
  }
  counts.lone_returns += whole && previous == '\r' && counts.feeds == 0;
  return counts;
}

}  // namespace

StatusOr<LineEnds> ChooseLineEnds(ByteReader& bytes, LineEnds given, bool quoted) {
  if (given != v1::Format::AUTO) return given == v1::Format::ANY ? given : v1::Format::LF;
  for (size_t size = kFirstLookBytes;; size *= 4) {
    HR_ASSIGN_OR_RETURN(const std::string_view text, bytes.Peek(size));
    const bool whole = text.size() < size;
    const auto [feeds, returns] = CountEnds(text.substr(0, size), whole, quoted);
    const bool is_last = whole || size >= kLastLookBytes;
    if (returns == 0 && (feeds > 0 || is_last)) return v1::Format::LF;
    if (!is_last) continue;
    if (feeds > returns) return v1::Format::LF;
    if (feeds == 0) return v1::Format::ANY;
    return DataError("its start has ", feeds, " LF and ", returns, " CR without an LF; pass ",
                     "line_ends='any' if a CR ends a line too, or line_ends='lf' if it does not");
  }
}

size_t FindLineEnd(std::string_view text, LineEnds ends, size_t from) {
  if (ends != v1::Format::ANY) return std::min(text.find('\n', from), text.size());
  // In blocks, or a file without LF would be searched to the buffer's end for each line.
  constexpr size_t kBlockBytes = 1024;
  for (; from < text.size(); from += kBlockBytes) {
    const std::string_view block = text.substr(from, kBlockBytes);
    const size_t feed = block.find('\n');
    const size_t end = std::min(feed, block.substr(0, feed).find('\r'));
    if (end != std::string_view::npos) return from + end;
  }
  return text.size();
}

}  // namespace headrace
