#pragma once

#include <set>

#include "headrace/proto/data_gateway.pb.h"

namespace headrace::compat::tf_data {

// The most rounds that a post keeps for consumers that have not asked for them.
inline constexpr size_t kRoundsKeptMax = 8;

// Counts how many elements each consumer of a coordinated read has had beyond the others, and has
// it sit out that many rounds.
//
// A post that dies in a round has answered only some. Those pass it over in a later round than the
// rest. That tells the count exactly, because a post proposes each round with a skip in it here
// before it answers.
class SkewTracker {
 public:
  using TaskGroup = gateway::Iteration::TaskGroup;

  // Borrows `record`, which holds the counts.
  SkewTracker(gateway::Iteration& record, int64_t consumers)
      : record_(record), consumers_(consumers) {}

  // Whether posts are to propose every round, and not wait long for all consumers. One that is
  // ahead may be waiting for the others to finish their step, with its buffer full of skips.
  bool uneven() const;
  bool RemovedByAll(const TaskGroup& group) const;

  // Names those who sit the round out. A repeated proposal gets the same answer.
  gateway::RoundSkip OnProposal(TaskGroup& group, const gateway::RoundSkip& proposal);
  // To be called once.
  void OnRemovedByAll(const TaskGroup& group);
  void OnHeartbeat(const stock_data::HeartbeatRequest& request);
  void Forget(int64_t client) { settling_.erase(client); }

 private:
  // Takes off what all have in common.
  void Normalize();

  gateway::Iteration& record_;
  const int64_t consumers_;
  int64_t last_skipped_ = 0;
  std::set<int64_t> settling_;  // The clients that are not known to be past that round.
};

}  // namespace headrace::compat::tf_data
