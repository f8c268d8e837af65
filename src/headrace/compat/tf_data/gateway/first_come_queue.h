#pragma once

#include <map>
#include <optional>
#include <set>

#include "headrace/compat/tf_data/gateway/request_queue.h"

namespace headrace::compat::tf_data {

// The queue for ordinary reads: each element goes to the call that has waited longest.
//
// A client has at most one call in flight for each task, so its next call acknowledges the last
// response. That holds only on the same connection, because a client also calls again when its
// connection breaks. The last response is then redelivered.
class FirstComeQueue : public RequestQueue {
 public:
  explicit FirstComeQueue(PrefetchBuffer& buffer) : RequestQueue(buffer) {}

  void OnAssignment(const gateway::Assignment& assignment) override;
  void Drain() override { draining_ = true; }
  bool ShouldReport() override { return retired_ && deliveries().changed(); }

 protected:
  Status Admit(const Waiter& waiter) override;
  // Gives elements to the calls for which there are any.
  virtual void Distribute();
  // Whether elements wait here for the caller, although the group has no lanes.
  virtual bool HoldsElementsFor(const Waiter& /*waiter*/) const { return false; }
  // Whether the remaining clients need a range that a departed client did not acknowledge.
  virtual bool IsStillWanted(const gateway::Range& /*range*/) const { return true; }

  void Send(Waiter& waiter, rpc::Payload response, gateway::Range range);
  // Whether the worker is stopping, and only the open deliveries remain to be resolved.
  bool closing() const { return draining_ && retired_; }

 private:
  // A task's last response.
  struct Sent {
    Deliveries::Key key = 0;
    std::string connection;
  };

  void Answer(TimePoint now) final;

  std::set<uint32_t> clients_;
  std::map<int64_t, Sent> sent_;          // By task.
  std::map<int64_t, int> reconnections_;  // By task: how many calls in a row had a new connection.
  bool retired_ = false;
  bool draining_ = false;
  std::optional<TimePoint> closing_since_;
};

}  // namespace headrace::compat::tf_data
