#include "headrace/service/reader/lane_follower.h"

#include <gtest/gtest.h>

namespace headrace::service {
namespace {

constexpr WorkerId kWorker{1};

// Takes note that the worker has computed the batches below `floor`, and asks for four more.
void AskFrom(LaneFollower& follower, uint64_t floor) {
  while (follower.log().known() < floor) follower.log().Append(Output(), {});
  BatchQueue queue;
  FollowRequests follows;
  follower.Update(kWorker, {.floor = floor, .need = floor + 1, .through = floor + 4}, queue,
                  follows);
}

// `doing` is the worker's last trace.
void Crash(LaneFollower& follower, const std::string& doing = "") {
  WorkerLoss loss{.worker = kWorker, .crashed = true};
  *loss.trace.mutable_lane() = follower.ref();
  loss.trace.set_doing(doing);
  BatchQueue queue;
  follower.OnWorkerLost(loss, queue);
}

void CrashUntilTraced(LaneFollower& follower, uint64_t floor) {
  AskFrom(follower, floor);
  for (int count = follower.crashes(); count < kCrashesBeforeTrace; ++count) {
    Crash(follower);
    AskFrom(follower, floor);
  }
}

TEST(LaneFollower, ATraceThatOutlastsItsCrashesBlamesNoSample) {
  LaneFollower follower(0, {}, LaneLog());
  CrashUntilTraced(follower, 0);
  AskFrom(follower, 4);  // The worker has yet to hear that it may stop tracing.
  Crash(follower, "an innocent sample");
  EXPECT_FALSE(follower.end());

  CrashUntilTraced(follower, 4);
  Crash(follower, "a fatal sample");
  const std::string message = Message(follower.end().value_or(Status()));
  EXPECT_TRUE(message.starts_with(
      "4 workers died while computing batch 4 of lane 0, the last of them in a fatal sample"))
      << message;
}

}  // namespace
}  // namespace headrace::service
