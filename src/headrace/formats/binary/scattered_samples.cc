#include "headrace/formats/binary/scattered_samples.h"

#include <xxhash.h>

#include <bit>
#include <utility>

namespace headrace {
namespace {

constexpr size_t kRunsMax = 1 << 20;
constexpr int kSharedBit = 63;

}  // namespace

void ScatteredSamples::AddMember(const std::string& extension) {
  if (bits_.size() < kSharedBit) bits_.try_emplace(extension, static_cast<int>(bits_.size()));
  const auto found = bits_.find(extension);
  current_ |= Extensions{1} << (found == bits_.end() ? kSharedBit : found->second);
}

Status ScatteredSamples::EndRun(std::string_view key) {
  const Extensions run = std::exchange(current_, 0);
  // Chance hardly puts all members of two samples in a row.
  if (std::exchange(previous_, run) == run && std::popcount(run) > 1) {
    soundness_ = RecordReader::Soundness::kPresumed;
  }
  const uint64_t hash = XXH3_64bits(key.data(), key.size());
  const auto earlier = runs_.find(hash);
  if (earlier == runs_.end()) {
    if (runs_.size() < kRunsMax) runs_.emplace(hash, run);
    return {};
  }
  if ((earlier->second & run) != 0) return {};
  soundness_ = RecordReader::Soundness::kRefused;
  return DataError("the archive is not sorted: the members of ", Quoted(key), " do not lie ",
                   "together, so its samples would come in parts; unpack it, and pack it again ",
                   "with `tar --sort=name`");
}

}  // namespace headrace
