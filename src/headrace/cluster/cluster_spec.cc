#include "headrace/cluster/cluster_spec.h"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include "absl/strings/str_join.h"

namespace headrace {
namespace {

using google::protobuf::Value;

constexpr size_t kRangesShownMax = 8;

StatusOr<ClusterSpec::Entries> EntriesOf(const std::string& job, const Value& tasks) {
  Status wrong = InvalidArgument("job '", job,
                                 "' must be a list of addresses, or a map from index to address");
  if (!tasks.has_list_value() && !tasks.has_struct_value()) return wrong;
  ClusterSpec::Entries entries;
  for (const Value& address : tasks.list_value().values()) {
    if (!address.has_string_value()) return wrong;
    entries.emplace_back(absl::StrCat(entries.size()), address.string_value());
  }
  for (const auto& [index, address] : tasks.struct_value().fields()) {
    if (!address.has_string_value()) return wrong;
    entries.emplace_back(index, address.string_value());
  }
  return entries;
}

}  // namespace

Status ParseJsonObject(std::string_view json, google::protobuf::Struct& object) {
  const auto status = google::protobuf::util::JsonStringToMessage(std::string(json), &object);
  if (status.ok()) return {};
  return InvalidArgument("it is not a valid JSON object: ", std::string(status.message()));
}

std::string DescribeIndices(const std::vector<uint32_t>& indices) {
  std::vector<std::string> ranges;
  for (size_t first = 0, last = 0; first < indices.size(); first = ++last) {
    if (ranges.size() == kRangesShownMax) return absl::StrJoin(ranges, ", ") + " and more";
    while (last + 1 < indices.size() && indices[last + 1] == indices[last] + 1) ++last;
    ranges.push_back(absl::StrCat(indices[first]));
    if (last > first) absl::StrAppend(&ranges.back(), "-", indices[last]);
  }
  return ranges.empty() ? "none" : absl::StrJoin(ranges, ", ");
}

StatusOr<ClusterSpec> ClusterSpec::FromJson(std::string_view json) {
  google::protobuf::Struct jobs;
  HR_RETURN_IF_ERROR(ParseJsonObject(json, jobs));
  return FromStruct(jobs);
}

StatusOr<ClusterSpec> ClusterSpec::FromStruct(const google::protobuf::Struct& jobs) {
  ClusterSpec spec;
  for (const auto& [name, tasks] : jobs.fields()) {
    HR_RETURN_IF_ERROR(CheckJobName(name));
    HR_ASSIGN_OR_RETURN(const Entries entries, EntriesOf(name, tasks));
    HR_RETURN_IF_ERROR(spec.AddJob(name, entries));
  }
  return spec;
}

Status ClusterSpec::AddJob(const std::string& name, const Entries& tasks) {
  HR_RETURN_IF_ERROR(CheckJobName(name));
  if (jobs_.contains(name)) return InvalidArgument("job '", name, "' is given twice");
  if (tasks.size() > kTasksMax) return InvalidArgument("a job has at most ", kTasksMax, " tasks");
  Job job;
  for (const auto& [key, text] : tasks) {
    const std::optional<uint32_t> index = ParseIndex(key);
    if (!index) return InvalidArgument("job '", name, "': '", key, "' is not a task's index");
    const std::string task = TaskName{name, *index}.ToString();
    StatusOr<Address> address = Address::Parse(text);
    if (!address.ok()) return WithContext(address.status(), task);
    if (!job.emplace(*index, *std::move(address)).second) {
      return InvalidArgument(task, " is given twice");
    }
  }
  jobs_[name] = std::move(job);
  return {};
}

void ClusterSpec::FillPort(const TaskName& task, uint16_t port) {
  const StatusOr<Address> address = AddressOf(task);
  if (address.ok() && address->port == 0) jobs_[task.job][task.index].port = port;
}

std::vector<TaskName> ClusterSpec::Tasks() const {
  std::vector<TaskName> tasks;
  for (const auto& [name, job] : jobs_) {
    for (const auto& [index, address] : job) tasks.push_back({name, index});
  }
  return tasks;
}

StatusOr<Address> ClusterSpec::AddressOf(const TaskName& task) const {
  const std::string lacks = "the cluster has no " + task.ToString();
  const auto job = jobs_.find(task.job);
  if (job == jobs_.end()) {
    const auto key = [](std::string* out, const auto& entry) { out->append(entry.first); };
    return Error(StatusCode::kNotFound, lacks, "; its jobs are ",
                 jobs_.empty() ? "none" : absl::StrJoin(jobs_, ", ", key));
  }
  if (const auto found = job->second.find(task.index); found != job->second.end()) {
    return found->second;
  }
  std::vector<uint32_t> indices;
  for (const auto& [index, address] : job->second) indices.push_back(index);
  return Error(StatusCode::kNotFound, lacks, "; that job's tasks are ", DescribeIndices(indices));
}

}  // namespace headrace
