#pragma once

#include <map>
#include <optional>
#include <set>

#include "headrace/compat/tf_data/gateway/request_queue.h"

namespace headrace::compat::tf_data {

// Ordinary reads: each element goes to the call that has waited longest.
//
// A client has one call of a task under way at a time. So its next call acknowledges the last
// response, provided that it comes over the same connection: a client whose connection breaks calls
// again too.
class FirstComeQueue : public RequestQueue {
 public:
  FirstComeQueue(PrefetchBuffer& buffer, Deliveries& deliveries)
      : RequestQueue(buffer, deliveries) {}

  void OnAssignment(const gateway::Assignment& assignment) override;
  void Drain() override { draining_ = true; }
  bool ShouldReport() const override { return retired_ && deliveries().changed(); }

 protected:
  Status Admit(const Waiter& waiter) override;
  // Gives elements to the calls for which there are any.
  virtual void Distribute();
  // Whether elements wait here for the caller, though the post has no lanes.
  virtual bool HoldsElementsFor(const Waiter& /*waiter*/) const { return false; }
  // Whether what a client that has gone did not acknowledge is of use to those that are left.
  virtual bool IsStillWanted(const gateway::Range& /*range*/) const { return true; }

  void Send(Waiter& waiter, rpc::Pieces response, gateway::Range range);
  // Whether all that is left is to settle the deliveries and go.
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
  std::map<int64_t, int> reconnections_;  // By task: its last calls that each had a new connection.
  bool retired_ = false;
  bool draining_ = false;
  std::optional<TimePoint> closing_since_;
};

}  // namespace headrace::compat::tf_data
