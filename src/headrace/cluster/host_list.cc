#include "headrace/cluster/host_list.h"

#include "absl/strings/str_split.h"
#include "headrace/cluster/cluster_spec.h"

namespace headrace {
namespace {

using Names = std::vector<std::string>;

constexpr size_t kHostLengthMax = 255;

Status Malformed(const std::string& text) {
  return InvalidArgument("'", text.substr(0, kHostLengthMax), "' is malformed, or lists more than ",
                         kTasksMax);
}

// The numbers between a pair of brackets, as wide as each range's first.
std::optional<Names> ExpandRanges(const std::string& text) {
  Names numbers;
  for (const std::string& range : Names(absl::StrSplit(text, ','))) {
    const Names ends = absl::StrSplit(range, '-');
    const std::optional<uint32_t> first = ParseIndex(ends[0]);
    const std::optional<uint32_t> last = ParseIndex(ends.back());
    if (ends.size() > 2 || !first || !last || *last < *first || ends[0].size() > kHostLengthMax ||
        numbers.size() + (*last - *first) >= kTasksMax) {
      return std::nullopt;
    }
    for (uint32_t number = *first; number <= *last; ++number) {
      const std::string digits = absl::StrCat(number);
      numbers.push_back(std::string(std::max(ends[0].size(), digits.size()) - digits.size(), '0') +
                        digits);
    }
  }
  return numbers;
}

}  // namespace

StatusOr<Names> ExpandHostList(const std::string& text) {
  Names hosts;
  Names begun = {""};
  for (size_t at = 0; at <= text.size(); ++at) {
    const size_t mark = std::min(text.size(), text.find_first_of("[],", at));
    Names endings = {""};
    const std::string literal = text.substr(at, mark - at);
    at = mark;
    if (text[mark] == '[') {
      at = text.find(']', mark);
      if (at == std::string::npos) return Malformed(text);
      endings = ExpandRanges(text.substr(mark + 1, at - mark - 1)).value_or(Names());
    }
    if (endings.empty() || text[mark] == ']' || begun[0].size() + literal.size() > kHostLengthMax ||
        hosts.size() + begun.size() * endings.size() > kTasksMax) {
      return Malformed(text);
    }
    for (const std::string& start : std::exchange(begun, {})) {
      for (const std::string& ending : endings)
        begun.push_back(absl::StrCat(start, literal, ending));
    }
    if (text[mark] == '[') continue;
    if (begun[0].empty()) return Malformed(text);
    std::ranges::move(std::exchange(begun, {""}), std::back_inserter(hosts));
  }
  return hosts;
}

StatusOr<std::vector<uint32_t>> ExpandCounts(const std::string& text) {
  std::vector<uint32_t> counts;
  for (const std::string& item : Names(absl::StrSplit(text, ','))) {
    const size_t mark = item.ends_with(')') ? item.find("(x") : std::string::npos;
    const std::optional<uint32_t> count = ParseIndex(item.substr(0, mark));
    const std::optional<uint32_t> times =
        mark == std::string::npos ? 1 : ParseIndex(item.substr(mark + 2, item.size() - mark - 3));
    if (!count || !times || counts.size() + *times > kTasksMax) return Malformed(text);
    counts.insert(counts.end(), *times, *count);
  }
  return counts;
}

}  // namespace headrace
