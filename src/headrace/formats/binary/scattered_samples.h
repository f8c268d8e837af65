// Notices an archive in which the members of a sample do not lie together.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "headrace/base/status.h"
#include "headrace/formats/record_reader.h"

namespace headrace {

// It is told each run of members with one key. A key may come again with an extension that it had
// before, since archives that were joined may each count from zero. With only other extensions, the
// two runs are parts of one sample.
class ScatteredSamples {
 public:
  void AddMember(const std::string& extension);
  // After a run's members. An error if the run completes an earlier one.
  Status EndRun(std::string_view key);
  void Forget() {
    runs_.clear();
    current_ = 0;
  }

  RecordReader::Soundness soundness() const { return soundness_; }

 private:
  using Extensions = uint64_t;  // A bit for each. Those after the first 63 share one.

  absl::flat_hash_map<std::string, int> bits_;
  absl::flat_hash_map<uint64_t, Extensions> runs_;  // By the key's hash; the first million.
  Extensions current_ = 0;
  Extensions previous_ = 0;
  RecordReader::Soundness soundness_ = RecordReader::Soundness::kInDoubt;
};

}  // namespace headrace
