// The tasks of one session.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "headrace/session/master/fan_out.h"
#include "headrace/session/server_call.h"

namespace headrace::session {

// Immutable once OpenWorkerGroup has made it.
struct WorkerGroup {
  std::string handle;
  // The master's own comes first. Devices have their names in the session.
  std::vector<Peer> peers;
  Cancellation closed;
};

using WorkerGroupPtr = std::shared_ptr<const WorkerGroup>;
using Filters = google::protobuf::RepeatedPtrField<std::string>;

// The tasks of the server's own cluster that match `filters`. The server's own is always included.
StatusOr<std::vector<Peer>> FixedPeers(const ServerContext& context, const Filters& filters);

// Waits for each task that the request needs, and opens a worker session there. Unless this fails,
// `done` is called.
Status OpenWorkerGroup(const ServerContext& context, const tf::CreateSessionRequest& request,
                       const ServerCallPtr& call,
                       std::function<void(StatusOr<WorkerGroupPtr>)> done);

// Ends the steps with `reason`, and deletes the worker sessions. Calls `done` when each task has
// answered, or failed to.
void CloseWorkerGroup(
    const WorkerGroupPtr& group, const Status& reason, TimerQueue& timers,
    std::function<void()> done = [] {});

}  // namespace headrace::session
