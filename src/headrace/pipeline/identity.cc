#include "headrace/pipeline/identity.h"

#include <algorithm>

#include "headrace/base/random.h"
#include "headrace/base/thread_pool.h"
#include "headrace/io/file.h"
#include "headrace/io/regular_file.h"
#include "headrace/pipeline/registry.h"
#include "headrace/pipeline/value_digest.h"

namespace headrace {
namespace {

using Versions = std::vector<const v1::FileVersion*>;
using Parts = google::protobuf::RepeatedField<uint32_t>;

constexpr uint64_t kSampledBytes = 16 << 20;
// Of each file in a mix of more sources than this, so that its start does not read gigabytes.
constexpr uint64_t kSampledBytesInLargeMix = 16 << 10;
constexpr size_t kSourcesOfSmallMix = 16;
constexpr size_t kPartsMax = 32;
constexpr int kThreadsMax = 8;

bool IsLocal(std::string_view path) { return path.starts_with('/'); }

// A path need not be that of a file which the trainer can read: whatever reads it later will say
// so. But a failing disk must not make the identity another.
Status SampleContents(v1::FileVersion& version, uint64_t bytes) {
  const StatusOr<uint64_t> sample = StatFile(version.path()).ok()
                                        ? File({version.path()}).Identity(bytes)
                                        : absl::NotFoundError("");
  if (absl::IsNotFound(sample.status()) || absl::IsPermissionDenied(sample.status())) return {};
  if (!sample.ok()) return WithContext(sample.status(), "identifying the data");
  version.set_sampled_bytes(bytes);
  version.set_sample(*sample);
  return {};
}

Status SampleFiles(v1::Source& source, uint64_t file_bytes_max) {
  std::vector<v1::FileVersion*> local;
  for (v1::FileVersion& version : *source.mutable_versions()) {
    if (IsLocal(version.path())) local.push_back(&version);
  }
  // Network file systems answer many reads in the time of one.
  ThreadPool threads("headrace-sample", std::min(kThreadsMax, static_cast<int>(local.size() / 4)));
  return threads.ParallelFor(local.size(), [&](size_t i) {
    return SampleContents(*local[i], std::min(file_bytes_max, kSampledBytes / local.size()));
  });
}

size_t CountSources(const v1::Source& source) {
  size_t count = 0;
  for (const auto& input : InputsOf(source)) count += CountSources(input.pipeline().source());
  return std::max<size_t>(count, 1);
}

struct SamplingLimits {
  bool reads = true;
  uint64_t file_bytes = kSampledBytes;
  uint64_t file_bytes_in_large_mix = kSampledBytesInLargeMix;
};

Status Visit(v1::Source& source, std::span<const Element> constants, SamplingLimits limits,
             v1::ValueDigest& values) {
  if (HasAccess(source, Access::kInputs) && CountSources(source) > kSourcesOfSmallMix) {
    limits.file_bytes = std::min(limits.file_bytes, limits.file_bytes_in_large_mix);
  }
  for (int i = 0; i < InputsOf(source).size(); ++i) {
    auto& input = MutableInput(source, i);
    const size_t first = std::min<size_t>(input.first_constant(), constants.size());
    HR_RETURN_IF_ERROR(Visit(*input.mutable_pipeline()->mutable_source(), constants.subspan(first),
                             limits, values));
  }
  if (source.has_items()) {
    values.set_contents(MixKey(values.contents(), source.items().contents()));
    values.set_paths(MixKey(values.paths(), source.items().paths()));
  }
  HR_ASSIGN_OR_RETURN(const SourceKind* kind, KindOf(source));
  if (kind->identify.get()) kind->identify(source, {constants}, values);
  return limits.reads ? SampleFiles(source, limits.file_bytes) : Status();
}

void Collect(const v1::Source& source, Versions& local, Versions& remote) {
  for (const auto& input : InputsOf(source)) Collect(input.pipeline().source(), local, remote);
  for (const v1::FileVersion& version : source.versions()) {
    if (version.sampled_bytes() > 0) local.push_back(&version);
    if (!version.path().empty() && !IsLocal(version.path())) remote.push_back(&version);
  }
}

size_t PartSize(const Versions& versions) { return DivideUp(versions.size(), kPartsMax); }

void DigestInParts(const Versions& versions, Parts& parts) {
  for (size_t first = 0; first < versions.size(); first += PartSize(versions)) {
    uint64_t digest = 0;
    for (size_t i = first; i < std::min(first + PartSize(versions), versions.size()); ++i) {
      digest = Fold(Fold(MixKey(digest, versions[i]->sample()), versions[i]->tag()),
                    versions[i]->digest());
    }
    parts.Add(static_cast<uint32_t>(digest));
  }
}

// As in "... has changed".
std::string NameChanged(const Parts& saved, const Parts& ours, const Versions& versions) {
  if (saved.size() != ours.size()) return "the set of files that can be read";
  const size_t first =
      (std::ranges::mismatch(saved, ours).in1 - saved.begin()) * PartSize(versions);
  const size_t last = std::min(first + PartSize(versions), versions.size()) - 1;
  if (first == last) return versions[first]->path();
  return absl::StrCat("a file between ", versions[first]->path(), " and ", versions[last]->path());
}

v1::DataIdentity IdentityFrom(const v1::Source& source, const v1::ValueDigest& values) {
  v1::DataIdentity identity;
  identity.set_values(values.contents());
  identity.set_value_paths(values.paths());
  Versions local;
  Versions remote;
  Collect(source, local, remote);
  DigestInParts(local, *identity.mutable_samples());
  DigestInParts(remote, *identity.mutable_tags());
  return identity;
}

}  // namespace

std::vector<uint64_t> SampledNumbers(uint64_t count) {
  std::vector<uint64_t> numbers(std::min(count, kSampledMax));
  for (size_t i = 1; i < numbers.size(); ++i) {
    numbers[i] = static_cast<uint64_t>(__uint128_t{count - 1} * i / (numbers.size() - 1));
  }
  return numbers;
}

void AddSampledFiles(v1::Source& source, const std::string& root,
                     std::span<const std::string> names) {
  for (uint64_t number : SampledNumbers(names.size())) {
    if (!IsLocal(root + names[number])) continue;
    v1::FileVersion& version = *source.add_versions();
    version.set_number(number);
    version.set_path(root + names[number]);
  }
}

void AddTaggedFiles(v1::Source& source, std::span<const std::string> names,
                    std::span<const std::string> tags) {
  if (tags.size() != names.size()) return;
  const size_t size = DivideUp(tags.size(), kSampledMax);
  for (size_t first = 0; first < tags.size(); first += size) {
    uint64_t digest = 0;
    for (const std::string& tag : tags.subspan(first, std::min(size, tags.size() - first))) {
      digest = Fold(digest, tag);
    }
    v1::FileVersion& version = *source.add_versions();
    version.set_number(first);
    version.set_path(names[first]);
    version.set_digest(absl::StrCat(digest));
  }
}

bool HasDataToIdentify(const v1::Source& source) {
  const StatusOr<const SourceKind*> kind = KindOf(source);
  return (kind.ok() && (*kind)->identify.get()) || !InputsOf(source).empty() ||
         !source.versions().empty();
}

StatusOr<v1::DataIdentity> Identify(v1::Pipeline& pipeline, std::span<const Element> constants,
                                    bool has_plan_v1, uint64_t file_bytes_max) {
  SamplingLimits limits;
  if (file_bytes_max > 0) limits.file_bytes = file_bytes_max;
  if (has_plan_v1) limits.file_bytes_in_large_mix = kSampledBytes;
  v1::ValueDigest values;
  HR_RETURN_IF_ERROR(Visit(*pipeline.mutable_source(), constants, limits, values));
  return IdentityFrom(pipeline.source(), values);
}

v1::DataIdentity IdentityOfSource(const v1::Source& source, std::span<const Element> constants) {
  v1::Source copy = source;
  v1::ValueDigest values;
  Visit(copy, constants, {.reads = false}, values).IgnoreError();  // Identify has succeeded.
  return IdentityFrom(source, values);
}

uint64_t SampledBytesMax(const v1::Source& source) {
  Versions local;
  Versions remote;
  Collect(source, local, remote);
  uint64_t most = 0;
  for (const v1::FileVersion* version : local)
    most = std::max<uint64_t>(most, version->sampled_bytes());
  return most;
}

Status CheckSameData(const v1::DataIdentity& saved, const v1::DataIdentity& ours,
                     const v1::Source& source, bool moved) {
  constexpr char kOther[] = "the state is of other data: ";
  constexpr char kIfMoved[] = " (if it is the same data, pass moved=True)";
  constexpr char kCure[] = "; restore the data, or leave the state out and call set_epoch()";
  if (saved.values() != ours.values()) {
    return InvalidArgument(kOther, "the dataset's arrays or items have other values", kCure);
  }
  Versions local;
  Versions remote;
  Collect(source, local, remote);
  const bool same_tags = std::ranges::equal(saved.tags(), ours.tags());
  if (!same_tags && !moved) {
    return InvalidArgument(kOther, NameChanged(saved.tags(), ours.tags(), remote),
                           " has changed in its storage", kIfMoved);
  }
  if (saved.value_paths() != ours.value_paths() && !moved) {
    return InvalidArgument(kOther, "the dataset's arrays or items hold other paths", kIfMoved);
  }
  // Files that have moved between a disk and remote storage have a sample on one side only.
  const bool has_left_disk = moved && saved.samples_size() != ours.samples_size();
  const bool has_moved_urls = saved.tags_size() != ours.tags_size();
  if (std::ranges::equal(saved.samples(), ours.samples()) || has_left_disk || has_moved_urls) {
    return {};
  }
  return InvalidArgument(kOther, NameChanged(saved.samples(), ours.samples(), local),
                         " has changed", kCure);
}

}  // namespace headrace
