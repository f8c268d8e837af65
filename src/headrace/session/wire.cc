#include "headrace/session/wire.h"

#include "headrace/ops/tensor_proto.h"

namespace headrace::session {

rpc::TcpLoop::Service StreamService(const rpc::Credentials& credentials, Allocator& allocator) {
  constexpr size_t kHeaderBytesMax = 1 << 20;
  return {.credentials = credentials,
          .method = "/headrace.v1.Graphs/Call",
          .frame_bytes_max = ops::kMessageBytesMax + kHeaderBytesMax,
          // What is queued is tensors that a step holds anyway.
          .queue_bytes_max = SIZE_MAX,
          .allocator = &allocator,
          .probes_peer = true};
}

std::string AddressOfTarget(std::string_view target) {
  constexpr std::string_view kScheme = "grpc://";
  return std::string(target.substr(target.starts_with(kScheme) ? kScheme.size() : 0));
}

StatusOr<ClusterSpec> DecodeCluster(const tf::Cluster& message) {
  ClusterSpec spec;
  for (const tf::Cluster::Job& job : message.jobs()) {
    ClusterSpec::Entries entries;
    for (const tf::Cluster::Task& task : job.tasks())
      entries.emplace_back(absl::StrCat(task.index()), task.address());
    HR_RETURN_IF_ERROR(spec.AddJob(job.name(), entries));
  }
  return spec;
}

void EncodeCluster(const std::map<std::string, ClusterSpec::Job>& jobs, tf::Cluster& message) {
  for (const auto& [name, tasks] : jobs) {
    tf::Cluster::Job& job = *message.add_jobs();
    job.set_name(name);
    for (const auto& [index, address] : tasks) {
      tf::Cluster::Task& task = *job.add_tasks();
      task.set_index(static_cast<int>(index));
      task.set_address(address.ToString());
    }
  }
}

}  // namespace headrace::session
