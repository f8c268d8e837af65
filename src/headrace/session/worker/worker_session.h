#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "headrace/graph/executable.h"
#include "headrace/proto/session.pb.h"
#include "headrace/rpc/channel_cache.h"
#include "headrace/session/server_call.h"

namespace headrace::session {

// A task's part in one master's session: its name there, its variables, peers and graphs.
// Thread-safe.
class WorkerSession {
 public:
  // `shared` are the variables of the sessions that are not isolated.
  static StatusOr<std::shared_ptr<WorkerSession>> Make(
      const ServerContext& context, const tf::CreateWorkerSessionRequest& request, bool has_token,
      std::shared_ptr<ops::Variables> shared);

  const std::string& master() const { return master_; }
  uint64_t master_incarnation() const { return master_incarnation_; }
  // Cancelling it aborts the session's steps.
  const Cancellation& closed() const { return closed_; }

  // Returns its handle.
  StatusOr<std::string> Register(const tf::Graph& message);
  Status Deregister(const std::string& handle);
  StatusOr<std::shared_ptr<const graph::Executable>> Find(const std::string& handle);

  // Asks the sender for the value, unless that is this task, and sends it to `rendezvous`. Keeps
  // `call` alive meanwhile.
  void Pull(int64_t step, const graph::DeviceEdge& edge, const std::string& key,
            const std::shared_ptr<graph::Rendezvous>& rendezvous, const ServerCallPtr& call);

 private:
  explicit WorkerSession(const ServerContext& context) : context_(context) {}

  StatusOr<rpc::ChannelPtr> ChannelTo(const std::string& device);

  const ServerContext& context_;
  std::string master_;
  uint64_t master_incarnation_ = 0;
  DeviceName device_;
  std::shared_ptr<graph::DeviceContext> device_context_;
  const Cancellation closed_;
  std::optional<rpc::ChannelCache> peers_;
  std::optional<rpc::ChannelCache> masters_peers_;  // From the master, for tasks that peers_ lacks.

  std::mutex mutex_;  // Guards all below.
  uint64_t last_handle_ = 0;
  std::map<std::string, std::shared_ptr<const graph::Executable>> executables_;
  std::map<std::string, rpc::ChannelPtr> channels_;  // By device.
};

}  // namespace headrace::session
