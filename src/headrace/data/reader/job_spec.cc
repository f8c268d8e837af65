#include "headrace/data/reader/job_spec.h"

#include <google/protobuf/util/json_util.h>
#include <xxhash.h>

#include "headrace/tensor/codec.h"

namespace headrace::data {

StatusOr<JobSpec> JobSpec::FromJson(std::string_view json) {
  JobSpec spec;
  const auto status = google::protobuf::util::JsonStringToMessage(std::string(json), &spec.job);
  if (!status.ok()) return InvalidArgument("the pipeline is malformed: ", status.ToString());
  return spec;
}

std::string JobSpec::Id() const {
  std::string digests;
  for (const Buffer& part : Encode(job.SerializeAsString(), constants)) {
    const XXH128_hash_t digest = XXH3_128bits(part.data(), part.size());
    digests.append(reinterpret_cast<const char*>(&digest), sizeof digest);
  }
  const XXH128_hash_t id = XXH3_128bits(digests.data(), digests.size());
  return {reinterpret_cast<const char*>(&id), sizeof id};
}

}  // namespace headrace::data
