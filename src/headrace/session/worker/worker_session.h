#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "headrace/graph/program.h"
#include "headrace/proto/session.pb.h"
#include "headrace/rpc/channel_cache.h"
#include "headrace/session/exchange.h"
#include "headrace/session/facilities.h"

namespace headrace::session {

// A task's part in one master's session: its name there, its variables, peers and graphs.
// Thread-safe.
class WorkerSession {
 public:
  // `shared` are the variables of the sessions that are not isolated.
  static StatusOr<std::shared_ptr<WorkerSession>> Make(
      const Facilities& facilities, const tf::CreateWorkerSessionRequest& request, bool has_token,
      std::shared_ptr<ops::Variables> shared);

  const std::string& master() const { return master_; }
  uint64_t master_incarnation() const { return master_incarnation_; }
  // Cancelling it aborts the session's steps.
  const Cancellation& closed() const { return closed_; }

  // Returns its handle.
  StatusOr<std::string> Register(const tf::Graph& message);
  Status Deregister(const std::string& handle);
  StatusOr<std::shared_ptr<const graph::Program>> Find(const std::string& handle);

  // Asks the sender for the value, unless that is this task, and sends it to `rendezvous`. Holds
  // `exchange` meanwhile.
  void Pull(int64_t step, const graph::Crossing& crossing, const std::string& key,
            const std::shared_ptr<graph::Rendezvous>& rendezvous, const ExchangePtr& exchange);

 private:
  explicit WorkerSession(const Facilities& facilities) : facilities_(facilities) {}

  StatusOr<rpc::ChannelPtr> ChannelTo(const std::string& device);

  const Facilities& facilities_;
  std::string master_;
  uint64_t master_incarnation_ = 0;
  DeviceName device_;
  std::shared_ptr<graph::Site> site_;
  const Cancellation closed_;
  std::optional<rpc::ChannelCache> peers_;
  std::optional<rpc::ChannelCache> masters_peers_;  // For the tasks that those lack.

  std::mutex mutex_;  // Guards all below.
  uint64_t last_handle_ = 0;
  std::map<std::string, std::shared_ptr<const graph::Program>> programs_;
  std::map<std::string, rpc::ChannelPtr> channels_;  // By device.
};

}  // namespace headrace::session
