// A master's calls to several tasks at once.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "headrace/base/timer_queue.h"
#include "headrace/cluster/names.h"
#include "headrace/proto/session.pb.h"
#include "headrace/rpc/unary.h"

namespace headrace::session {

// A task of the session, as its master reaches it.
struct Peer {
  // For example "/job:ps/task:0 at host:2222".
  std::string Describe() const;

  TaskName task;
  std::optional<Address> address;  // None for a master that is in no cluster.
  rpc::ChannelPtr channel;
  tf::DevicesResponse status;
};

struct FanOutCall {
  const Peer* peer = nullptr;
  const char* method = nullptr;
  StatusOr<rpc::Payload> request;
  // Reads the response. One FanOut calls these one at a time, and never after its `done`.
  std::function<Status(const rpc::Payload&)> read;
};

struct FanOutOptions {
  const char* purpose = "";  // For example "a step".
  Cancellation cancellation;
  bool waits_for_tasks = false;  // Retry a task that cannot be reached.
};

// Makes the calls in parallel. Calls `done` once: when all have succeeded, or at the first failure
// or cancellation, which cancels the rest. Peers must live until then. A long wait is logged, and a
// timeout names the tasks. The first call is sent last, because it is usually to the master's own
// worker and runs on this thread.
void FanOut(std::vector<FanOutCall> calls, FanOutOptions options, TimerQueue& timers,
            std::function<void(const Status&)> done);

// Calls a task, and ignores the result.
void CallAndForget(const Peer& peer, const char* method,
                   const google::protobuf::MessageLite& request);

}  // namespace headrace::session
