#include "headrace/data/dispatcher/dispatcher.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace headrace::data {
namespace {

using std::chrono::seconds;
using testing::ElementsAre;
using testing::UnorderedElementsAre;

class DispatcherTest : public testing::Test {
 protected:
  // A worker's link has the number of its id.
  Effects Join(uint64_t id, bool runs_python = true) {
    v1::Header header;
    header.mutable_join()->set_id(id);
    header.mutable_join()->set_address("worker:1");
    header.mutable_join()->set_runs_python(runs_python);
    return dispatcher.OnPacket(LinkId{id}, header, now);
  }

  Effects Attach(uint64_t link, const std::string& job, uint32_t lanes) {
    v1::Header header;
    header.mutable_attach()->set_job_id(job);
    header.mutable_attach()->set_lanes(lanes);
    header.mutable_attach()->set_needs_python(true);
    return dispatcher.OnPacket(LinkId{link}, header, now);
  }

  static v1::Routes LastRoutes(const Effects& effects) {
    return effects.send.at(effects.send.size() - 1).second.header.routes();
  }

  Dispatcher dispatcher{{.worker_timeout = seconds(10)}};
  TimePoint now;
};

TEST_F(DispatcherTest, ANewWorkerTakesItsShareAndNoOtherLaneMoves) {
  EXPECT_THAT(LastRoutes(Attach(100, "job", 6)).lane_owners(), ElementsAre(0, 0, 0, 0, 0, 0));
  Join(1);
  const v1::Routes two = LastRoutes(Join(2));
  const v1::Routes three = LastRoutes(Join(3));
  EXPECT_THAT(three.lane_owners(), UnorderedElementsAre(1, 1, 2, 2, 3, 3));
  for (int lane = 0; lane < 6; ++lane) {
    EXPECT_THAT(three.lane_owners(lane), testing::AnyOf(two.lane_owners(lane), 3));
  }
}

TEST_F(DispatcherTest, SmallJobsSpreadOverThePool) {
  Join(1);
  Join(2);
  EXPECT_THAT(LastRoutes(Attach(100, "a", 1)).lane_owners(), ElementsAre(1));
  EXPECT_THAT(LastRoutes(Attach(101, "b", 1)).lane_owners(), ElementsAre(2));
  EXPECT_THAT(LastRoutes(Attach(102, "a", 1)).lane_owners(), ElementsAre(1));
  dispatcher.OnClosed(LinkId{101});
  EXPECT_THAT(LastRoutes(Attach(103, "c", 1)).lane_owners(), ElementsAre(2));
}

TEST_F(DispatcherTest, ASilentWorkerLosesItsLanes) {
  Join(1);
  Join(2);
  Attach(100, "job", 2);
  v1::Header heartbeat;
  heartbeat.mutable_heartbeat();
  dispatcher.OnPacket(LinkId{2}, heartbeat, now + seconds(5));
  EXPECT_TRUE(dispatcher.OnTick(now + seconds(10)).close.empty());
  const Effects effects = dispatcher.OnTick(now + seconds(11));
  EXPECT_EQ(effects.close.at(0).first, LinkId{1});
  EXPECT_THAT(LastRoutes(effects).removed(), ElementsAre(1));
  EXPECT_THAT(LastRoutes(effects).lane_owners(), ElementsAre(2, 2));
}

TEST_F(DispatcherTest, PythonJobsAvoidNativeWorkers) {
  Join(1, /*runs_python=*/false);
  const v1::Routes routes = LastRoutes(Attach(100, "job", 1));
  EXPECT_TRUE(routes.added().empty());
  EXPECT_THAT(routes.lane_owners(), ElementsAre(0));
  EXPECT_EQ(routes.unsuitable_workers(), 1);
}

TEST_F(DispatcherTest, ClosesLinksThatBreakTheProtocol) {
  EXPECT_EQ(dispatcher.OnPacket(LinkId{9}, {}, now).close.size(), 1);
  EXPECT_EQ(Attach(100, "job", 1'000'000).close.size(), 1);
  EXPECT_TRUE(Attach(101, "job", 2).close.empty());
  EXPECT_EQ(Attach(102, "job", 3).close.size(), 1);
  EXPECT_EQ(Attach(101, "other", 2).close.size(), 1);
}

}  // namespace
}  // namespace headrace::data
