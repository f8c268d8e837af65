#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/service/constants/shared_constant.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// Everything that a worker needs to run a job.
struct JobSpec {
  // From protobuf's JSON form of v1::Job.
  static StatusOr<JobSpec> FromJson(std::string_view json);

  // Adds a copy of `value`, which is large if IsLarge says so. The host has one copy of that.
  static bool IsLarge(const Element& value) {
    return value.ByteSize() >= SharedConstant::kBytesMin;
  }
  Status AddLarge(const Element& value);
  // Removes the constants from the host code on.
  void DropCode();
  // What a worker is sent.
  Packet ToLoad() const;

  // A digest of the pipeline with its code and data, the seed, the name and the division.
  std::string Id() const;
  // A digest of the constants that precede the code.
  std::string DataId() const;
  // Of `salt` and the description alone, which has neither code nor data.
  std::string OutlineId(const std::string& salt) const;

  v1::Job job;
  std::vector<Element> constants;
  std::optional<v1::DataIdentity> data;          // See Identification.
  std::map<size_t, SharedConstant::Ptr> shared;  // What the large constants lie in.
};

}  // namespace headrace::service
