#include "headrace/cluster/names.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

namespace headrace {
namespace {

constexpr size_t kWordLengthMax = 256;

bool IsWord(std::string_view text) {
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  return !text.empty() && text.size() <= kWordLengthMax && absl::ascii_isalpha(text[0]) &&
         std::ranges::all_of(text, allowed);
}

bool Take(const std::string& text, std::optional<std::string>& word) {
  if (IsWord(text)) word = text;
  return word || text == "*";
}

bool Take(const std::string& text, std::optional<uint32_t>& number) {
  number = ParseIndex(text);
  return number || text == "*";
}

// `fields` are those between one part's colons.
bool TakePart(const std::vector<std::string>& fields, DeviceName& name) {
  if (fields[0] == "device" && (fields.size() == 2 || fields.size() == 3)) {
    if (!Take(fields[1], name.type)) return false;
    if (name.type == "cpu" || name.type == "gpu") absl::AsciiStrToUpper(&*name.type);
    return fields.size() == 2 || Take(fields[2], name.index);
  }
  if (fields.size() != 2) return false;
  if (fields[0] == "job") return Take(fields[1], name.job);
  if (fields[0] == "replica") return Take(fields[1], name.replica);
  return fields[0] == "task" && Take(fields[1], name.task);
}

}  // namespace

Status CheckJobName(std::string_view name) {
  if (IsWord(name)) return {};
  return InvalidArgument(Quoted(name),
                         " is not a job's name, which is a letter and then letters, digits or '_'");
}

std::optional<uint32_t> ParseIndex(std::string_view text) {
  uint32_t index = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), index);
  if (error != std::errc() || end != text.end() || index > kIndexMax) return std::nullopt;
  return index;
}

StatusOr<TaskName> TaskName::Parse(std::string_view text) {
  HR_ASSIGN_OR_RETURN(const DeviceName name, DeviceName::Parse(text));
  if (name.job && name.task) return TaskName{*name.job, *name.task};
  return InvalidArgument(Quoted(text), " names no single task, as /job:worker/task:0 does");
}

std::string TaskName::ToString() const { return absl::StrCat("/job:", job, "/task:", index); }

StatusOr<DeviceName> DeviceName::Parse(std::string_view text) {
  const auto refuse = [&](const std::string& why) {
    return InvalidArgument(Quoted(text),
                           " is not a name like /job:worker/replica:0/task:1/device:CPU:0: ", why);
  };
  DeviceName name;
  std::set<std::string> seen;
  for (const absl::string_view part : absl::StrSplit(Piece(text), '/', absl::SkipEmpty())) {
    std::vector<std::string> fields = absl::StrSplit(part, ':');
    const std::string upper = absl::AsciiStrToUpper(fields[0]);
    if (upper == "CPU" || upper == "GPU") {
      fields[0] = upper;
      fields.insert(fields.begin(), "device");
    }
    if (!seen.insert(fields[0]).second) return refuse("it has two parts for the " + fields[0]);
    if (!TakePart(fields, name))
      return refuse(Quoted({part.data(), part.size()}) + " is no part of one");
  }
  return name;
}

std::string DeviceName::ToString() const {
  std::string text;
  if (job) absl::StrAppend(&text, "/job:", *job);
  if (replica) absl::StrAppend(&text, "/replica:", *replica);
  if (task) absl::StrAppend(&text, "/task:", *task);
  if (type || index) {
    absl::StrAppend(&text, "/device:", type.value_or("*"), ":", index ? absl::StrCat(*index) : "*");
  }
  return text;
}

bool DeviceName::AgreesWith(const DeviceName& other) const {
  const auto agree = [](const auto& one, const auto& two) { return !one || !two || one == two; };
  return agree(job, other.job) && agree(replica, other.replica) && agree(task, other.task) &&
         agree(type, other.type) && agree(index, other.index);
}

DeviceName DeviceName::FilledFrom(const DeviceName& outer) const {
  const auto either = [](const auto& own, const auto& other) { return own ? own : other; };
  return {either(job, outer.job), either(replica, outer.replica), either(task, outer.task),
          either(type, outer.type), either(index, outer.index)};
}

}  // namespace headrace
