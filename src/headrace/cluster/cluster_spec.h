#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "headrace/cluster/address.h"
#include "headrace/cluster/names.h"

namespace google::protobuf {
class Struct;
}

namespace headrace {

inline constexpr size_t kTasksMax = 1 << 20;

// The addresses of some or all of a cluster's tasks. A job's indices may have gaps, since a process
// needs only the addresses that it talks to.
class ClusterSpec {
 public:
  using Job = std::map<uint32_t, Address>;
  using Entries = std::vector<std::pair<std::string, std::string>>;  // Indices and addresses.

  // From {"ps": ["a:1"], "worker": {"37": "b:2"}}.
  static StatusOr<ClusterSpec> FromJson(std::string_view json);
  static StatusOr<ClusterSpec> FromStruct(const google::protobuf::Struct& jobs);

  // Changes nothing if it fails.
  Status AddJob(const std::string& name, const Entries& tasks);
  // Sets the task's port, if that is 0.
  void FillPort(const TaskName& task, uint16_t port);

  const std::map<std::string, Job>& jobs() const { return jobs_; }
  // By job and index.
  std::vector<TaskName> Tasks() const;
  // NotFound names the task, and says what the spec does have.
  StatusOr<Address> AddressOf(const TaskName& task) const;

 private:
  std::map<std::string, Job> jobs_;
};

// Parses a JSON object. If it has a key twice, the error names that key.
Status ParseJsonObject(std::string_view json, google::protobuf::Struct& object);

// For example "0-3, 7", of indices in order. A long list is cut short.
std::string DescribeIndices(const std::vector<uint32_t>& indices);

}  // namespace headrace
