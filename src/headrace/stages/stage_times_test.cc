#include "headrace/pipeline/stage_times.h"

#include <gmock/gmock.h>

#include "headrace/pipeline/fakes.h"

namespace headrace {
namespace {

using std::chrono::seconds;
using testing::ElementsAre;

struct SetClock : Environment {
  TimePoint Now() override {
    ++readings;
    return now;
  }

  TimePoint now{seconds(1000)};
  int readings = 0;
};

class StageTimesTest : public testing::Test {
 protected:
  // Runs a lane to its end. Function 0 takes a second for each sample, and function 1 takes two.
  StageTimes::Reading Run(const std::string& text) {
    Functions functions;
    for (const int time : {1, 2}) {
      functions.push_back(std::make_shared<FakeFunction>([this, time](int64_t value, uint64_t) {
        clock.now += seconds(time);
        return std::vector{value};
      }));
    }
    v1::Division division;
    division.set_lanes(1);
    const auto program = Program::Build(ParsePipeline(text), division, {}, functions).value();
    times.SetStages(program->stage_names());
    ThreadPool threads("", 0);
    const Context context{1, 2, threads, HeapAllocator(), HeapAllocator()};
    const Stopwatch stopwatch(times);
    const std::unique_ptr<Lane> lane = program->OpenLane(0, {}, context).value();
    while (lane->Next(context).value()) times.CountBatches(1);
    return times.Take();
  }

  SetClock clock;
  StageTimes times{clock};
};

TEST_F(StageTimesTest, AStagesTimeLeavesOutThatOfItsInput) {
  const StageTimes::Reading reading =
      Run("source { length: 10 range { step: 1 } } stages { map { index: 0 } } "
          "stages { filter { index: 1 } } stages { batch { size: 5 } }");
  EXPECT_THAT(reading.names, ElementsAre("range", "fake", "fake #2", "batch", "output"));
  EXPECT_THAT(reading.stages,
              ElementsAre(seconds(0), seconds(10), seconds(20), seconds(0), seconds(0)));
  EXPECT_EQ(reading.serial, seconds(30));
  EXPECT_EQ(reading.batches, 2);
}

TEST_F(StageTimesTest, TheClockIsNotReadForEachSample) {
  Run("source { length: 4096 range { step: 1 } } stages { map { index: 0 } } "
      "stages { filter { index: 1 } } stages { batch { size: 256 } }");
  EXPECT_LT(clock.readings, 4096 / 8);
}

TEST_F(StageTimesTest, AStageThatBlocksShowsAndCountsOnce) {
  times.SetStages({"stuck", "output"});
  {
    const Stopwatch stopwatch(times);
    const InStage stuck(StageNumber{0});
    clock.now += seconds(3);
    EXPECT_THAT(times.Take().stages, ElementsAre(seconds(3), seconds(0)));
    clock.now += seconds(1);
    const InStage idle(StageNumber::kNone);
    clock.now += seconds(5);
  }
  EXPECT_THAT(times.Take().stages, ElementsAre(seconds(1), seconds(0)));
}

}  // namespace
}  // namespace headrace
