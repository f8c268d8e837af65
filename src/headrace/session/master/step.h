#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "headrace/session/master/step_plan.h"

namespace headrace::session {

// The feeds and fetches of one call. An ordinary step is one call, and a partial run is several.
struct StepInput {
  std::vector<std::optional<ops::Value>> feeds;  // By the plan's index. Unset if not fed now.
  std::vector<int> fetches;                      // Indices into the plan's fetches.
  bool is_partial = false;
  bool is_last = true;
  tf::RunOptions options;
};

struct StepOutput {
  std::vector<NamedValue> fetches;  // In the order of StepInput::fetches.
  tf::RunMetadata metadata;
};

// Checks the value against the node that it feeds, and adds it to `input`.
Status AddFeed(const StepPlan& plan, size_t index, StatusOr<ops::Value> value, StepInput& input);

// Returns a random id, so that masters do not collide.
int64_t NewStepId();

// Sends one RunGraph to each task. After the last call of a step, or a failure, the tasks free it.
void RunOnWorkers(const ServerContext& context, const StepPlanPtr& plan, int64_t step,
                  const StepInput& input, const Cancellation& cancellation,
                  std::function<void(StatusOr<StepOutput>)> done);

// Ends a partial run between two calls.
void Abandon(const StepPlan& plan, int64_t step);

// A step whose caller gives feeds and takes fetches over several calls. Thread-safe.
class PartialRun {
 public:
  explicit PartialRun(StepPlanPtr plan);

  const StepPlanPtr& plan() const { return plan_; }
  int64_t step() const { return step_; }

  // Changes nothing if it fails. The result is the last input once everything is fed and fetched.
  StatusOr<StepInput> NextInput(std::vector<ReceivedValue> feeds,
                                const tf::RunStepRequest& request);

 private:
  const StepPlanPtr plan_;
  const int64_t step_ = NewStepId();
  std::mutex mutex_;  // Guards all below.
  std::vector<bool> is_fed_;
  std::vector<bool> is_fetched_;
};

}  // namespace headrace::session
