#pragma once

#include <future>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/service/constants/shared_constant.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// Everything that a worker needs to run a job.
struct JobSpec {
  // From protobuf's JSON form of v1::Job.
  static StatusOr<JobSpec> FromJson(std::string_view json);

  // A large constant must be added with AddLarge, which keeps one copy of it for the whole host.
  static bool IsLarge(const Element& value) {
    return value.ByteSize() >= SharedConstant::kBytesMin;
  }
  Status AddLarge(const Element& value);
  // Removes the host code, which is the last constants.
  void DropCode();
  // The v1::Load packet for a worker.
  Packet ToLoad() const;

  // A digest of the pipeline with its code and data, the seed, the name and the division.
  std::string Id() const;
  // Like Id, but equal for ranks that each run the job on their own workers. Without the code, it
  // tells which loaders were meant to be equal.
  std::string PeerKey(bool with_code = true) const;
  // A digest of the constants that precede the code.
  std::string DataId() const;
  // A digest of `salt` and the v1::Job alone, without code or data.
  std::string OutlineId(const std::string& salt) const;

  v1::Job job;
  std::vector<Element> constants;
  std::optional<v1::DataIdentity> data;          // See Identification.
  std::map<size_t, SharedConstant::Ptr> shared;  // By index: the memory of the large constants.
  // The code's second constant is a header with the trainer's own environment. This is the part of
  // it that can change batches, and stands for it in PeerKey.
  std::string common_header;
};

// Computes the identity of a job's data (pipeline/identity.h) on a detached thread, since storage
// may never answer. Thread-safe.
class Identification {
 public:
  // See Identify for `file_bytes_max`.
  explicit Identification(JobSpec spec, uint64_t file_bytes_max = 0);

  // The job, with `data` set. DeadlineExceeded says what is awaited, and the caller may try again.
  StatusOr<JobSpec> Await(TimePoint deadline) const;

 private:
  std::shared_future<StatusOr<JobSpec>> result_;
};

}  // namespace headrace::service
