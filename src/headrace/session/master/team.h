// The tasks of one session.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "headrace/session/exchange.h"
#include "headrace/session/facilities.h"
#include "headrace/session/master/errands.h"

namespace headrace::session {

// It does not change once it is assembled.
struct Team {
  std::string handle;
  // The master's own comes first. Devices have their names in the session.
  std::vector<Peer> peers;
  Cancellation closed;
};

using TeamPtr = std::shared_ptr<const Team>;
using Filters = google::protobuf::RepeatedPtrField<std::string>;

// The tasks of the server's own cluster that `filters` let through, and this one in any case.
StatusOr<std::vector<Peer>> FixedPeers(const Facilities& facilities, const Filters& filters);

// Waits for each task that the request needs, and opens a worker session there. Unless this fails,
// `done` is called.
Status AssembleTeam(const Facilities& facilities, const tf::CreateSessionRequest& request,
                    const ExchangePtr& exchange, std::function<void(StatusOr<TeamPtr>)> done);

// Ends the steps with `reason`, and deletes the worker sessions. Calls `done` when each task has
// answered, or failed to.
void Disband(
    const TeamPtr& team, const Status& reason, Alarms& alarms, std::function<void()> done = [] {});

}  // namespace headrace::session
