#include "headrace/pipeline/listed_files.h"

#include <algorithm>

#include "headrace/io/regular_file.h"
#include "headrace/pipeline/sample.h"

namespace headrace {
namespace {

constexpr size_t kCheckedAtOnce = 8;
constexpr uint32_t kSampledBytesMax = 64 << 20;

Status UnreadableHere(const Status& status) {
  return AsWorkerFault(Error(status.code(), "cannot read ", status.message()));
}

}  // namespace

ListedFiles::ListedFiles(const v1::Source& source, std::shared_ptr<const UrlReader> urls)
    : urls_(std::move(urls)) {
  for (const v1::FileVersion& version : source.versions()) {
    const bool is_checked = version.sampled_bytes() > 0 && !version.is_optional();
    if (is_checked || !version.tag().empty()) files_[version.number()].version = version;
  }
}

Status ListedFiles::Check(uint64_t number, const std::string& path,
                          std::optional<uint64_t> size) const {
  const StatusOr<FileFacts> facts = StatFile(path);
  if (!facts.ok()) return UnreadableHere(facts.status());
  if (facts->size != size.value_or(facts->size)) {
    return AsWorkerFault(DataError(path, ": it has ", facts->size, " bytes, but had ", *size,
                                   " when it was listed"));
  }
  const auto found = files_.find(number);
  if (found == files_.end() || found->second.checked_stamp == facts->stamp) return {};
  const v1::FileVersion& version = found->second.version;
  const StatusOr<uint64_t> sample =
      File({path, facts->size}).Identity(std::min(version.sampled_bytes(), kSampledBytesMax));
  if (!sample.ok()) return UnreadableHere(sample.status());
  if (*sample != version.sample()) {
    return AsWorkerFault(
        DataError(path, ": its contents are not those that the loader saw when it started"));
  }
  found->second.checked_stamp = facts->stamp;
  return {};
}

Status ListedFiles::Check(uint64_t number) const {
  const auto found = files_.find(number);
  if (found == files_.end() || found->second.version.sampled_bytes() == 0) return {};
  return Check(number, found->second.version.path(), std::nullopt);
}

Status ListedFiles::CheckSome() const {
  const size_t step = files_.size() / kCheckedAtOnce + 1;
  size_t place = 0;
  for (const auto& [number, listed] : files_) {
    if (place++ % step == 0) HR_RETURN_IF_ERROR(Check(number));
  }
  return {};
}

StatusOr<File> ListedFiles::Open(uint64_t number, const std::string& path,
                                 std::optional<uint64_t> size, const std::stop_token& stop) const {
  const auto found = files_.find(number);
  File file({path, size, found == files_.end() ? "" : found->second.version.tag()}, urls_, stop);
  if (file.is_local()) HR_RETURN_IF_ERROR(Check(number, path, size));
  return file;
}

}  // namespace headrace
