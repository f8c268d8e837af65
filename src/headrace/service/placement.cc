#include "headrace/service/placement.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace headrace::service {
namespace {

constexpr size_t kTagLengthMax = 64;
constexpr int kTagsMax = 32;

bool HasTag(const v1::WorkerInfo& worker, const char* tag) {
  return std::ranges::count(worker.tags(), tag) != 0;
}

Status NotInRemoteMode(const char* what) {
  return InvalidArgument(what,
                         " needs workers on the trainers' hosts, and --deployment-mode remote "
                         "says that there are none; use hybrid");
}

}  // namespace

StatusOr<v1::DeploymentMode> ParseDeploymentMode(const std::string& text) {
  v1::DeploymentMode mode{};
  if (v1::DeploymentMode_Parse(absl::AsciiStrToUpper(text), &mode)) return mode;
  return InvalidArgument("'", text, "' is not colocated, remote or hybrid");
}

StatusOr<std::string> ParseTag(const std::string& text) {
  const auto allowed = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  if (!text.empty() && text.size() <= kTagLengthMax && std::ranges::all_of(text, allowed)) {
    return absl::AsciiStrToUpper(text);
  }
  return InvalidArgument("a tag has 1 to ", kTagLengthMax, " letters, digits, '_' or '-'");
}

std::string NameOf(v1::DeploymentMode mode) {
  return absl::AsciiStrToLower(v1::DeploymentMode_Name(mode));
}

Status CheckWorker(const v1::WorkerInfo& worker, v1::DeploymentMode mode) {
  if (worker.tags_size() > kTagsMax) return InvalidArgument("at most ", kTagsMax, " tags");
  for (const std::string& tag : worker.tags()) HR_RETURN_IF_ERROR(ParseTag(tag).status());
  if (mode != v1::REMOTE || ServesOtherHosts(worker, v1::Attach::AUTO)) return {};
  return InvalidArgument(
      "its tags keep it for trainers on its own host, and --deployment-mode "
      "remote says that there are none; use hybrid");
}

StatusOr<v1::Attach::Target> ResolveTarget(const v1::Attach& reader, v1::DeploymentMode mode) {
  const v1::Attach::Target target = reader.target();
  if (!v1::Attach::Target_IsValid(target)) return InvalidArgument("the target is unknown");
  if (mode == v1::REMOTE && target == v1::Attach::LOCAL) {
    return NotInRemoteMode("target_workers=\"local\"");
  }
  if (mode == v1::REMOTE && reader.brings_workers()) return NotInRemoteMode("workers=");
  return mode == v1::COLOCATED && target == v1::Attach::AUTO ? v1::Attach::LOCAL : target;
}

bool ServesOtherHosts(const v1::WorkerInfo& worker, v1::Attach::Target target) {
  if (target == v1::Attach::LOCAL || HasTag(worker, "PRIVATE")) return false;
  return target == v1::Attach::ANY || !HasTag(worker, "COLOCATED");
}

}  // namespace headrace::service
