// A master's calls to several tasks at once.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "headrace/base/alarms.h"
#include "headrace/cluster/names.h"
#include "headrace/proto/session.pb.h"
#include "headrace/rpc/unary.h"

namespace headrace::session {

struct Peer {
  // For example "/job:ps/task:0 at host:2222".
  std::string Describe() const;

  TaskName task;
  std::optional<Address> address;  // None for a master that is in no cluster.
  rpc::ChannelPtr channel;
  tf::DevicesResponse status;
};

struct Errand {
  const Peer* peer = nullptr;
  const char* method = nullptr;
  StatusOr<rpc::Pieces> request;
  // Those of one RunErrands are called one at a time, and never after its `done`.
  std::function<Status(const rpc::Pieces&)> read;
};

struct ErrandRules {
  const char* purpose = "";  // For example "a step".
  Cancellation cancellation;
  bool waits_for_tasks = false;  // A task that cannot be reached is called again.
};

// Calls `done` once: when all have succeeded, or at the first failure or cancellation, which
// cancels the rest. Peers must live until then. A wait that lasts is logged, and a timeout names
// the tasks. The first errand is sent last, since the master's own is run on the spot.
void RunErrands(std::vector<Errand> errands, ErrandRules rules, Alarms& alarms,
                std::function<void(const Status&)> done);

// Calls a task, and does not care what comes of it.
void Tell(const Peer& peer, const char* method, const google::protobuf::MessageLite& request);

}  // namespace headrace::session
