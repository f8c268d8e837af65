#include "headrace/service/reader/wait_meter.h"

#include <gtest/gtest.h>

namespace headrace::service {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;
using enum WaitMeter::State;

class WaitMeterTest : public testing::Test {
 protected:
  void Steps(int count, Duration wait, Duration work) {
    for (int i = 0; i < count; ++i) {
      meter.Enter(kWaiting, now);
      meter.Enter(kWorking, now += wait);
      meter.OnBatch(10);
      meter.Enter(kWorking, now += work);
    }
  }

  TimePoint now;
  WaitMeter meter{now};
};

TEST_F(WaitMeterTest, StartingAndPausesAreNotInTheShare) {
  Steps(1, seconds(30), {});
  Steps(10, milliseconds(25), milliseconds(75));
  meter.Enter(kPaused, now);
  meter.Enter(kPaused, now += seconds(30));
  EXPECT_NEAR(meter.wait_share(), 0.25, 1e-9);
  EXPECT_EQ(meter.Report().total().wait_ns(), 30'250'000'000);
}

TEST_F(WaitMeterTest, TheShareForgetsOldWaits) {
  Steps(100, milliseconds(90), milliseconds(10));
  Steps(60, {}, milliseconds(100));
  EXPECT_EQ(meter.wait_share(), 0);
}

TEST_F(WaitMeterTest, TheShareOfSlowStepsCoversSeveral) {
  Steps(20, seconds(1), seconds(5));
  EXPECT_NEAR(meter.wait_share(), 1.0 / 6, 0.03);
}

TEST_F(WaitMeterTest, AReportHasWhatIsNewAndAWaitThatIsUnderWay) {
  Steps(3, seconds(1), seconds(1));
  meter.Report();
  Steps(2, {}, seconds(1));
  meter.Enter(kWaiting, now);
  meter.Enter(kWaiting, now += seconds(4));
  const v1::ReaderReport report = meter.Report();
  EXPECT_EQ(report.total().batches(), 5);
  EXPECT_EQ(report.fresh().bytes(), 20);
  EXPECT_EQ(report.fresh().wait_ns(), 4'000'000'000);
  EXPECT_EQ(report.span_ns(), 6'000'000'000);
  EXPECT_EQ(meter.present_wait(), seconds(4));
}

}  // namespace
}  // namespace headrace::service
