#pragma once

#include <map>
#include <mutex>

#include "headrace/cluster/cluster_spec.h"
#include "headrace/rpc/unary.h"

namespace headrace::rpc {

// The channels to a cluster's tasks. Each is opened when it is first asked for, so a task that is
// never used may be down, or have a name that does not resolve. Thread-safe.
class ChannelCache {
 public:
  using Opener = std::function<ChannelPtr(const Address&)>;

  ChannelCache(ClusterSpec spec, Opener open) : spec_(std::move(spec)), open_(std::move(open)) {}

  // The tasks that agree with `filter`, by job and index.
  std::vector<TaskName> List(const DeviceName& filter = {}) const;
  // These two take any device name with a job and a task, and ignore its replica and device.
  StatusOr<Address> Translate(std::string_view name) const;
  // Tasks at one address share a channel.
  StatusOr<std::shared_ptr<Channel>> Find(std::string_view name);

 private:
  const ClusterSpec spec_;
  const Opener open_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Channel>> channels_;  // By address. Guarded by mutex_.
};

}  // namespace headrace::rpc
