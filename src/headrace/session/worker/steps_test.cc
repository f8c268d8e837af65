#include "headrace/session/worker/steps.h"

#include <gtest/gtest.h>

namespace headrace::session {
namespace {

using std::chrono::minutes;

class StepsTest : public testing::Test {
 protected:
  void SweepTwice(Duration apart) {
    steps.Sweep(TimePoint());
    steps.Sweep(TimePoint() + apart);
  }

  // Keeps what a peer would be told.
  void Ask(WorkerStep& step) {
    step.rendezvous()->Receive(
        "key", [this](const StatusOr<graph::Value>& value) { told = value.status(); });
  }

  std::optional<Status> told;
  const Cancellation session;
  Steps steps;
};

TEST_F(StepsTest, AStepGoesWhenItsLastValueIsTaken) {
  auto step = steps.Lease(1);
  EXPECT_TRUE(step->Begin(session, false));
  EXPECT_FALSE(step->Begin(session, false));
  ASSERT_EQ(step->rendezvous()->Send("key", {}), Status());
  step = nullptr;
  EXPECT_EQ(steps.size(), 1);
  Ask(*steps.Lease(1));
  EXPECT_EQ(told, Status());
  EXPECT_EQ(steps.size(), 0);
}

TEST_F(StepsTest, APeerThatAsksLateLearnsWhyTheStepFailed) {
  steps.Lease(1)->rendezvous()->Abort(InvalidArgument("why"));
  SweepTwice(minutes(0));
  Ask(*steps.Lease(1));
  EXPECT_EQ(told, InvalidArgument("why"));
  SweepTwice(minutes(1));
  EXPECT_EQ(steps.size(), 0);
}

TEST_F(StepsTest, APeerDoesNotWaitForEverForAStepThatNeverBegins) {
  Ask(*steps.Lease(1));
  SweepTwice(minutes(9));
  EXPECT_EQ(told, std::nullopt);
  SweepTwice(minutes(10));
  EXPECT_EQ(told.value_or(Status()).code(), StatusCode::kAborted);
  EXPECT_EQ(steps.size(), 0);
}

TEST_F(StepsTest, APartialRunStaysUntilItsSessionEnds) {
  steps.Lease(1)->Begin(session, true);
  SweepTwice(minutes(1000));
  EXPECT_EQ(steps.size(), 1);
  session.Cancel(Error(StatusCode::kCancelled, "closed"));
  SweepTwice(minutes(1));
  EXPECT_EQ(steps.size(), 0);
}

}  // namespace
}  // namespace headrace::session
