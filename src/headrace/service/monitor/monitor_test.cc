#include "headrace/service/monitor/monitor.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "headrace/proto/status.pb.h"

namespace headrace::service {
namespace {

using std::chrono::minutes;
using std::chrono::seconds;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testing::StartsWith;
using testing::UnorderedElementsAre;

constexpr Duration kTick = std::chrono::milliseconds(200);
constexpr LinkId kTrainer{100};

uint64_t Ns(double time) { return Nanoseconds(FromSeconds(time)); }

// A pool and one trainer, between which batches flow evenly.
class MonitorTest : public testing::Test {
 protected:
  void Resize(uint32_t size) {
    for (; pool > size; --pool) monitor.OnWorkerLeft(WorkerId{pool});
    while (pool < size) {
      v1::WorkerInfo info;
      info.set_id(++pool);
      info.set_address(absl::StrCat("worker:", pool));
      monitor.OnJoin(info);
    }
  }

  v1::Attach Attach(LinkId link, const std::string& id = "job", uint32_t rank = 0) {
    v1::Attach attach;
    attach.set_job_id(id);
    attach.set_lanes(lanes);
    attach.mutable_label()->set_name("train");
    attach.mutable_label()->set_family("family");
    attach.mutable_label()->set_rank(rank);
    attach.mutable_label()->set_lanes(lanes);
    monitor.OnAttach(link, attach, now);
    return attach;
  }

  void Work(uint64_t worker, double batches, double busy) {
    v1::Work work;
    work.set_span_ns(Nanoseconds(kTick));
    work.set_busy_ns(Ns(busy));
    v1::Work::Job& job = *work.add_jobs();
    job.set_id("job");
    job.set_batches(std::lround(batches));
    job.set_busy_ns(Ns(busy));
    job.set_serial_ns(Ns(busy));
    for (const auto& [name, share] : {std::pair("read", 0.25), std::pair("map(f)", 0.75)}) {
      job.add_stages()->set_name(name);
      job.mutable_stages()->rbegin()->set_ns(Ns(share * busy));
    }
    monitor.OnWork(WorkerId{worker}, work);
  }

  void Tick() {
    const double time = Seconds(kTick);
    const double width = lanes == 0 ? pool : lanes / std::ceil(1.0 * lanes / pool);
    const double supply =
        std::min({width, 1.0 * batches_max, batch_seconds * deliveries_max}) * time / batch_seconds;
    const double taken = paused ? 0 : std::min(time / step_seconds, buffered + supply);
    const double made = std::min(supply, batches_max - buffered + taken);
    buffered += made - taken;
    for (uint32_t i = 0; i < pool; ++i) {
      const uint32_t its_lanes = lanes / pool + (i < lanes % pool ? 1 : 0);
      const double batches = lanes == 0 ? made / pool : made * its_lanes / lanes;
      Work(i + 1, batches, batches * batch_seconds);
    }
    if (!paused) waits.Add(kTick, {time - taken * step_seconds});
    v1::ReaderReport report;
    report.set_span_ns(Nanoseconds(kTick));
    report.mutable_fresh()->set_batches(std::lround(taken));
    report.set_wait_share(static_cast<float>(waits.PerSecond()[0]));
    report.set_batches_max(batches_max);
    report.set_paused(paused);
    findings = monitor.OnReaderReport(kTrainer, report);
    monitor.OnTick(now += kTick);
  }

  void Run(Duration time) {
    for (const TimePoint end = now + time; now < end;) Tick();
  }

  // Gives the pool the wanted size at each interval. Returns the sizes to which it has changed.
  std::vector<uint32_t> Scale(Duration time, Duration interval = seconds(3)) {
    std::vector<uint32_t> sizes;
    for (const TimePoint end = now + time; now < end;) {
      Run(interval);
      if (Wanted() != pool) Resize(sizes.emplace_back(Wanted()));
    }
    return sizes;
  }

  void Begin(uint32_t workers) {
    Resize(workers);
    Attach(kTrainer);
    Run(seconds(3));
  }

  v1::PoolStatus WorkerPool() const {
    v1::PoolStatus status;
    monitor.Describe({}, [](const std::string&) { return 0; }, status);
    return status;
  }
  uint32_t Wanted() const { return WorkerPool().wanted_workers(); }

  // Three workers just keep up.
  double batch_seconds = 0.03;
  double step_seconds = 0.01;
  uint32_t lanes = 0;
  uint32_t batches_max = 100;
  double deliveries_max = 1e9;  // In a second.
  bool paused = false;

  Monitor monitor{/*counts_threads=*/false};
  TimePoint now;
  uint32_t pool = 0;
  double buffered = 0;
  RecentRates<1> waits;
  v1::Findings findings;
};

TEST_F(MonitorTest, AWaitingJobIsToldWhyAndHowManyWorkersItTakes) {
  step_seconds = 0.015;
  Begin(1);
  EXPECT_EQ(
      findings.advice(),
      "Add workers: it takes 3 to end the wait, and there is 1. 75% of the work is in map(f).");
  EXPECT_EQ(findings.slowest_stage(), "map(f)");
  const v1::JobStatus job = WorkerPool().jobs(0);
  EXPECT_EQ(job.wanted_workers(), 3);
  EXPECT_NEAR(job.ranks(0).wait_share(), 0.5, 0.01);
  EXPECT_NEAR(job.stages(1).seconds(), 0.75 * 3, 0.01);
  Resize(3);
  Run(seconds(6));
  EXPECT_EQ(findings.advice(), "");
}

TEST_F(MonitorTest, APoolThatFollowsTheFigureEndsTheWaitAndThenKeepsItsSize) {
  Begin(1);
  for (const double needed : {3.0, 40.0, 7.5, 0.4, 1.02, 12.0, 2.0}) {
    for (const Duration interval : {kTick, Duration(seconds(15))}) {
      SCOPED_TRACE(absl::StrCat(needed, " workers, scaled every ", Seconds(interval), " s"));
      batch_seconds = needed * step_seconds;
      Scale(seconds(75), interval);
      EXPECT_THAT(Scale(seconds(60), interval), ElementsAre());
      EXPECT_EQ(findings.advice(), "");
      EXPECT_GT(pool, (1 - kWaitShareMin) * needed);
      EXPECT_LE(pool, std::ceil(1.5 * needed));
    }
  }
}

TEST_F(MonitorTest, ALargePoolShrinksOnlyAfterAWhile) {
  Begin(16);
  EXPECT_EQ(Wanted(), 16);
  EXPECT_THAT(Scale(minutes(1)), testing::Each(testing::AllOf(testing::Ge(5), testing::Lt(16))));
  EXPECT_EQ(pool, 5);
}

TEST_F(MonitorTest, ALoopThatDoesNothingAsksForFourTimesThePool) {
  step_seconds = 1e-7;
  Begin(2);
  EXPECT_EQ(Wanted(), 8);
  EXPECT_THAT(findings.advice(), StartsWith("Add workers: it takes at least 8 "));
}

TEST_F(MonitorTest, LanesThatTakeTurnsNeedWorkersThatDivideThemEvenly) {
  lanes = 16;
  batch_seconds = 9 * step_seconds;  // Up to 15 workers are no quicker than 8.
  Begin(8);
  EXPECT_THAT(Scale(minutes(2)), ElementsAre(16));
  EXPECT_EQ(findings.advice(), "");
}

TEST_F(MonitorTest, NoMoreWorkersAreWantedThanThereAreLanes) {
  lanes = 2;
  Begin(1);
  EXPECT_THAT(Scale(minutes(1)), ElementsAre(2));
  EXPECT_THAT(findings.advice(),
              StartsWith("No more than 2 workers can help, because the job has 2 lanes"));
}

TEST_F(MonitorTest, NoMoreWorkersAreWantedThanMemoryHoldsBatches) {
  batches_max = 2;
  Begin(1);
  EXPECT_THAT(Scale(minutes(1)), ElementsAre(2));
  EXPECT_THAT(findings.advice(), HasSubstr("memory= holds only 2 batches"));
}

TEST_F(MonitorTest, ASlowNetworkIsNoReasonToGrow) {
  deliveries_max = 50;
  Begin(8);
  EXPECT_THAT(Scale(minutes(2)), ElementsAre(4));
  EXPECT_THAT(findings.advice(), StartsWith("More workers would not help"));
}

TEST_F(MonitorTest, AJobKeepsItsWorkersBetweenEpochsButNotForEver) {
  Begin(1);
  Scale(minutes(1));
  paused = true;
  EXPECT_THAT(Scale(seconds(55)), ElementsAre());
  Scale(minutes(3));
  EXPECT_EQ(pool, 1);
}

TEST_F(MonitorTest, AJobWantsAWorkerInAnEmptyPoolAndNoJobWantsNone) {
  const v1::Attach attach = Attach(kTrainer);
  monitor.OnTick(now);
  EXPECT_EQ(Wanted(), 1);
  monitor.OnReaderLeft(kTrainer, attach);
  EXPECT_EQ(Wanted(), 0);
}

TEST_F(MonitorTest, AStockJobKeepsThePoolFromShrinking) {
  monitor.SetAdapterJobs(1, 1);
  Begin(16);
  EXPECT_THAT(Scale(minutes(1)), ElementsAre());
}

TEST_F(MonitorTest, TheSlowestWorkerIsNamedUntilItLeaves) {
  Resize(3);
  Attach(kTrainer);
  for (const uint64_t worker : {1, 2, 3}) Work(worker, worker == 3 ? 2 : 10, 0.2);
  monitor.OnTick(now += kTick);
  EXPECT_EQ(WorkerPool().jobs(0).slowest_worker(), "worker:3");
  EXPECT_NEAR(WorkerPool().jobs(0).slowest_worker_factor(), 5, 0.01);
  Resize(2);
  monitor.OnTick(now += kTick);
  EXPECT_NE(WorkerPool().jobs(0).slowest_worker(), "worker:3");
}

TEST_F(MonitorTest, RanksOfOneFamilyAreOneJobAndLearnOfEachOthersWaits) {
  Attach(LinkId{1}, "one pickle", 1);
  Attach(LinkId{2}, "another", 0);
  Attach(LinkId{3}, "a second run", 0);
  v1::ReaderReport waiting;
  waiting.set_wait_share(0.5);
  monitor.OnReaderReport(LinkId{1}, waiting);
  monitor.OnReaderReport(LinkId{2}, {});
  monitor.OnTick(now += kTick);
  EXPECT_THAT(monitor.OnReaderReport(LinkId{2}, {}).rank_wait_shares(),
              UnorderedElementsAre(Pair(0, 0), Pair(1, 0.5)));
  const v1::PoolStatus status = WorkerPool();
  ASSERT_EQ(status.jobs_size(), 2);
  EXPECT_EQ(status.jobs(0).name(), "train");
  ASSERT_EQ(status.jobs(0).ranks_size(), 2);
  EXPECT_EQ(status.jobs(0).ranks(1).rank(), 1);
}

TEST_F(MonitorTest, ALargeJobLearnsOfTheRanksThatWaitMost) {
  v1::ReaderReport report;
  for (uint32_t rank = 0; rank < 100; ++rank) {
    Attach(LinkId{rank + 1}, "job", rank);
    report.set_wait_share(static_cast<float>(rank) / 100);
    monitor.OnReaderReport(LinkId{rank + 1}, report);
  }
  monitor.OnTick(now += kTick);
  const auto& shares = monitor.OnReaderReport(LinkId{1}, {}).rank_wait_shares();
  EXPECT_EQ(shares.size(), 64);
  EXPECT_TRUE(shares.contains(36) && shares.contains(99));
}

TEST_F(MonitorTest, ReportsThatCannotBeTrueGiveFiguresThatCan) {
  Begin(2);
  for (const float share : {NAN, -1.0F, INFINITY}) {
    v1::ReaderReport report;
    report.set_wait_share(share);
    report.set_span_ns(UINT64_MAX);
    monitor.OnReaderReport(kTrainer, report);
    monitor.OnTick(now += kTick);
    EXPECT_THAT(WorkerPool().jobs(0).ranks(0).wait_share(), testing::AnyOf(0, 1));
    EXPECT_LE(Wanted(), kGrowthMax * pool);
  }
}

TEST(Hysteresis, WaitsLongerAfterAFallThatHadToBeUndone) {
  Hysteresis damper;
  TimePoint now;
  const auto time_to_fall = [&] {
    damper.Update(8, now);
    const TimePoint start = now;
    while (damper.held() == 8) damper.Update(2, now += seconds(1));
    return now - start;
  };
  EXPECT_EQ(time_to_fall(), seconds(10));
  EXPECT_EQ(time_to_fall(), seconds(20));
  EXPECT_EQ(time_to_fall(), seconds(40));
}

}  // namespace
}  // namespace headrace::service
