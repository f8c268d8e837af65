#pragma once

#include <map>
#include <vector>

#include "headrace/coordination/coordinator/context.h"

namespace headrace::coordination {

// For example "barrier 'epoch'".
std::string Describe(const BarrierKey& key);
inline BarrierKey KeyOf(const v1::Request::Barrier& barrier) {
  return {barrier.kind(), barrier.name()};
}

// The barriers of a run. Each use of a barrier is an instance, numbered by a counter. An arrival at
// a barrier of all tasks takes no longer when there are more tasks.
//
// Only the end of an instance is journaled. After a restart, agents repeat their waiting requests,
// which opens the instance again. An agent that missed the end gets the stored result.
class Barriers {
 public:
  struct Waiting {
    BarrierKey key;
    TimePoint opened;
    size_t arrived = 0;
  };

  explicit Barriers(CoordinatorContext& context) : context_(context) {}

  void Serve(Call call);
  // Takes back an arrival whose caller has stopped waiting.
  void Withdraw(const Call& call);
  // To be called once the task is no longer alive.
  void OnGone(uint32_t task);
  void OnTick();
  // Forgets the open instances. The caller must answer their held calls.
  void Clear() { open_.clear(); }

  // Whom an open instance still waits for.
  std::vector<uint32_t> Missing(const BarrierKey& key) const;
  // The instances at which someone waits, from the oldest on.
  std::vector<Waiting> Oldest(size_t count_max) const;

 private:
  using Members = std::vector<uint32_t>;  // Sorted. Empty means all tasks.

  struct Instance {
    uint64_t counter = 0;
    Members members;
    std::map<uint32_t, CallId> arrivals;
    TimePoint opened = TimePoint::min();  // At the first arrival.
    TimePoint deadline = TimePoint::max();
  };
  using Open = std::map<BarrierKey, Instance>;

  StatusOr<Members> MembersOf(const Call& call) const;
  Members Expand(const Members& members) const;
  const Record::Barrier& Ended(const BarrierKey& key) const;
  void Cancel(const Call& call);
  void Arrive(Call call, Members members, uint64_t counter);
  // Fails the instance if `task` has left for good. Returns whether it did.
  bool FailIfMemberLeft(Open::iterator open, uint32_t task);
  void PassIfComplete(Open::iterator open);
  // `failure` is null if it has passed.
  void End(Open::iterator open, const v1::Failure* failure);

  CoordinatorContext& context_;
  Open open_;
};

}  // namespace headrace::coordination
