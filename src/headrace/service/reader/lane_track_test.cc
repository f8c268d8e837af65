#include "headrace/service/reader/lane_track.h"

#include <gtest/gtest.h>

namespace headrace::service {
namespace {

constexpr WorkerId kWorker{1};

// Takes note that the worker has computed the batches below `floor`, and asks for four more.
void AskFrom(LaneTrack& track, uint64_t floor) {
  v1::Progress progress;
  for (uint64_t i = 0; i < floor; ++i) {
    progress.add_positions();
    progress.add_valid_rows(1);
    progress.add_bytes(1);
  }
  ASSERT_TRUE(track.log().Add(progress).ok());
  Slots slots;
  Requests requests;
  track.Steer(kWorker, {.floor = floor, .need = floor + 1, .through = floor + 4}, {slots, {}},
              requests);
}

// `doing` is the worker's last trace.
void Crash(LaneTrack& track, const std::string& doing = "") {
  Loss loss{.worker = kWorker, .crashed = true};
  *loss.trace.mutable_lane() = track.ref();
  loss.trace.set_doing(doing);
  Slots slots;
  track.OnWorkerLost(loss, {slots, {}});
}

void CrashUntilTraced(LaneTrack& track, uint64_t floor) {
  AskFrom(track, floor);
  for (int count = track.crashes(); count < kCrashesBeforeTrace; ++count) {
    Crash(track);
    AskFrom(track, floor);
  }
}

TEST(LaneTrack, ATraceThatOutlastsItsCrashesBlamesNoSample) {
  LaneTrack track({}, {});
  CrashUntilTraced(track, 0);
  AskFrom(track, 4);  // The worker has yet to hear that it may stop tracing.
  Crash(track, "an innocent sample");
  EXPECT_FALSE(track.log().end());

  CrashUntilTraced(track, 4);
  Crash(track, "a fatal sample");
  const std::string message = Message(track.log().end().value_or(Status()));
  EXPECT_TRUE(message.starts_with(
      "4 workers died while computing batch 4 of lane 0, the last of them in a fatal sample"))
      << message;
}

}  // namespace
}  // namespace headrace::service
