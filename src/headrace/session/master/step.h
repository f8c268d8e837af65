#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "headrace/session/master/plan.h"

namespace headrace::session {

// One call's share of a step. A step that is not partial has one round.
struct Round {
  std::vector<std::optional<ops::Value>> feeds;  // As in the plan. Those that it brings.
  std::vector<int> fetches;                      // They count in the plan's.
  bool is_partial = false;
  bool is_last = true;
  tf::RunOptions options;
};

struct Harvest {
  std::vector<Named> fetches;  // In the round's order.
  tf::RunMetadata metadata;
};

// Checks the value against the node that it stands for, and puts it in the round.
Status AddFeed(const Plan& plan, size_t index, StatusOr<ops::Value> value, Round& round);

// A new one, which no other master has.
int64_t NewStepId();

// After the last round, or one that fails, the tasks hold nothing of the step.
void RunRound(const Facilities& facilities, const PlanPtr& plan, int64_t step, const Round& round,
              const Cancellation& cancellation, std::function<void(StatusOr<Harvest>)> done);

// Ends a step between its rounds.
void Abandon(const Plan& plan, int64_t step);

// A step whose caller gives feeds and takes fetches in several rounds. Thread-safe.
class PartialRun {
 public:
  explicit PartialRun(PlanPtr plan);

  const PlanPtr& plan() const { return plan_; }
  int64_t step() const { return step_; }

  // Changes nothing if it fails. The last round is the one after which nothing is left to do.
  StatusOr<Round> NextRound(std::vector<Unpacked> feeds, const tf::RunStepRequest& request);

 private:
  const PlanPtr plan_;
  const int64_t step_ = NewStepId();
  std::mutex mutex_;  // Guards all below.
  std::vector<bool> is_fed_;
  std::vector<bool> is_fetched_;
};

}  // namespace headrace::session
