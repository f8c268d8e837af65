#include "headrace/service/code_summary.h"

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "headrace/io/utf8.h"

namespace headrace::service {
namespace {

constexpr size_t kSummaryBytesMax = 64 << 10;
constexpr size_t kValuesNamedMax = 4;
constexpr size_t kValuePathBytesMax = 200;

std::set<std::string> LinesOfSummary(std::string_view summary) {
  return absl::StrSplit(std::string(summary.substr(0, kSummaryBytesMax)), '\n', absl::SkipEmpty());
}

}  // namespace

std::string NameDifferences(std::string_view one, std::string_view other) {
  std::vector<std::string> lines;
  std::ranges::set_symmetric_difference(LinesOfSummary(one), LinesOfSummary(other),
                                        std::back_inserter(lines));
  std::set<std::string> paths;
  for (const std::string& line : lines) {
    paths.emplace(Utf8Prefix(MendUtf8(line.substr(line.find(' ') + 1)), kValuePathBytesMax));
  }
  if (paths.empty()) return "their code or their data";
  const size_t named = std::min(paths.size(), kValuesNamedMax);
  std::string text =
      absl::StrJoin(paths.begin(), std::next(paths.begin(), static_cast<ptrdiff_t>(named)), ", ");
  if (named < paths.size()) absl::StrAppend(&text, " and ", paths.size() - named, " more");
  return text;
}

}  // namespace headrace::service
