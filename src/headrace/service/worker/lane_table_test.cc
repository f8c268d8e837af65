#include "headrace/service/worker/lane_table.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <set>

#include "headrace/service/worker/batch_cache.h"

namespace headrace::service {
namespace {

LaneResult::Batch BatchOf(size_t bytes, uint64_t index) {
  return {{Element(Blob{.data = Buffer::CopyOf(std::string(bytes, 'x'))})}, {index + 1}};
}

class LaneTableTest : public testing::Test {
 protected:
  // Each link is a rank of its own. A subscription's id is its lane.
  Status Send(uint64_t link, const v1::Follow& follow) {
    v1::Open open;
    open.set_rank(link);
    open.set_ranks(ranks);
    return table.Follow(LinkId{link}, open, follow, 1);
  }

  // It begins at `floor`, if it is new.
  void Follow(uint64_t link, uint32_t lane, uint64_t floor, uint64_t need, uint64_t through) {
    v1::Follow follow;
    if (followed.emplace(link, lane).second) {
      v1::Follow::Settings& settings = *follow.add_settings();
      settings.set_id(lane);
      settings.mutable_lane()->set_lane(lane);
      settings.set_start(floor);
      settings.set_position(BatchRecord::Pack({floor}));
    }
    for (uint64_t number : {uint64_t{lane}, floor, need, need, through}) follow.add_bounds(number);
    ASSERT_EQ(Send(link, follow), Status());
  }

  void Want(uint64_t link, uint64_t index) {
    v1::Follow follow;
    for (uint64_t number : {uint64_t{0}, index, index}) follow.add_wanted(number);
    ASSERT_EQ(Send(link, follow), Status());
  }

  // Computes up to `count` batches, one at a time, and says which. Lanes end at `length`.
  std::vector<uint64_t> Compute(size_t count = SIZE_MAX) {
    std::vector<uint64_t> computed;
    while (true) {
      std::ranges::move(table.Serve(effects), std::back_inserter(queued));
      if (queued.empty() || computed.size() == count) return computed;
      const uint64_t index = queued.front().work.first;
      table.Add(*queued.front().lane, index == length ? LaneResult{index, {}, Status()}
                                                      : LaneResult{index, {BatchOf(1000, index)}});
      queued.pop_front();
      if (index < length) computed.push_back(index);
    }
  }

  uint32_t ranks = 2;
  uint64_t length = UINT64_MAX;
  MemoryBudget budget{.limit = 10'000};
  LaneTable table{budget};
  Effects effects;
  std::set<std::pair<uint64_t, uint32_t>> followed;
  std::deque<LaneTable::Work> queued;
};

TEST_F(LaneTableTest, HoldsLittleMoreThanItsBudgetHoweverFarAReaderLags) {
  Follow(0, 0, 0, 1, 1);
  for (uint64_t floor = 0; floor < 100; ++floor) {
    Follow(1, 0, floor, floor + 1, floor + 1000);
    Compute();
    EXPECT_LT(budget.used, budget.limit + 3000);
  }
  EXPECT_GT(budget.used, 5000);
}

TEST_F(LaneTableTest, ReadersThatAreApartTakeTurns) {
  Follow(0, 0, 0, 50, 50);
  Follow(1, 0, 500, 550, 550);
  EXPECT_THAT(Compute(4), testing::ElementsAre(0, 500, 1, 501));
}

TEST_F(LaneTableTest, AReaderThatCatchesUpSharesTheLeadersWork) {
  budget.limit = 1 << 20;
  Follow(0, 0, 3, 6, 6);
  Compute();
  Follow(1, 0, 1, 7, 7);
  EXPECT_THAT(Compute(), testing::ElementsAre(1, 2, 6));
}

TEST_F(LaneTableTest, KeepsNoLogBetweenAStalledReaderAndTheOthers) {
  Follow(0, 0, 0, 2, 2);
  for (uint64_t floor = 0; floor < 3000; floor += 5) {
    Follow(1, 0, floor, floor + 5, floor + 5);
    Compute();
  }
  table.OnTick();
  LaneCache& cache = table.Find({})->cache();
  EXPECT_EQ(cache.LogAt(0).known(), 2);
  EXPECT_EQ(cache.LogAt(3000).base(), 2995);
  Want(0, 1);
  Follow(0, 0, 2, 4, 4);
  EXPECT_THAT(Compute(), testing::UnorderedElementsAre(1, 2, 3));
}

TEST_F(LaneTableTest, AReaderGetsOneReportForAllItsLanesAndBatches) {
  ranks = 64;
  budget.limit = 1 << 20;
  for (uint64_t link = 0; link < ranks; ++link) {
    for (uint32_t lane = 0; lane < 8; ++lane) Follow(link, lane, 0, 8, 16);
  }
  EXPECT_EQ(Compute().size(), 8 * 16);
  ASSERT_EQ(effects.send.size(), ranks);
  EXPECT_EQ(effects.send.back().second.header.lane_report().batches(), 8 * 8);
}

TEST_F(LaneTableTest, ASlowLaneDelaysTheOthersReportOnlyUntilATick) {
  Follow(0, 0, 0, 1, 1);
  Follow(0, 1, 0, 1, 1);
  Compute(1);
  EXPECT_TRUE(effects.send.empty());
  table.OnTick();
  Compute(0);
  EXPECT_EQ(effects.send.size(), 1);
}

TEST_F(LaneTableTest, AFinishedLaneWaitsForTheRankThatHasYetToAskForIt) {
  length = 2;
  Follow(0, 0, 0, 3, 3);
  Compute();
  table.Withdraw(LinkId{0});
  Follow(1, 0, 0, 3, 3);
  Want(1, 1);
  EXPECT_THAT(Compute(), testing::IsEmpty());
  EXPECT_EQ(effects.send.back().second.header.lane_report().ends_size(), 1);
  table.Withdraw(LinkId{1});
  EXPECT_EQ(budget.used, 0);
}

TEST_F(LaneTableTest, ManyLanesBeginOnlyWhatTheBudgetHasRoomFor) {
  Follow(0, 0, 0, 1, 1);
  Compute();
  for (uint32_t lane = 1; lane < 100; ++lane) Follow(0, lane, 0, 0, 1);
  Compute();
  EXPECT_GE(budget.used, budget.limit);
  EXPECT_LT(budget.used, budget.limit + 1500);
}

TEST_F(LaneTableTest, AReaderWithAnotherPositionGetsAnErrorAndNoBatch) {
  Follow(0, 0, 0, 5, 5);
  Compute();
  v1::Follow follow;
  follow.add_settings()->set_start(2);
  follow.mutable_settings(0)->set_position(BatchRecord::Pack({77}));
  ASSERT_EQ(Send(1, follow), Status());
  Want(1, 2);
  Compute();
  EXPECT_THAT(effects.send.back().second.header.batches().fault().message(),
              testing::HasSubstr("not deterministic"));
}

TEST_F(LaneTableTest, RefusesRequestsThatMakeNoSense) {
  Follow(0, 0, 5, 6, 6);
  for (const char* text : {"wanted: [0, 4, 1]", "wanted: [0, 6]", "bounds: [9, 0, 0, 0, 0]",
                           "settings { start: 1 }", "settings { id: 9 }", "discarded: 0"}) {
    v1::Follow follow;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &follow));
    EXPECT_TRUE(absl::IsInvalidArgument(Send(0, follow))) << text;
  }
}

TEST(BatchCache, DropsTheOldestToStayWithinItsBudget) {
  BatchCache cache(35'000);
  for (uint64_t i = 0; i < 5; ++i) cache.Add({i % 2, {}, i}, BatchOf(10'000, i));
  cache.Add({0, {}, 9}, BatchOf(40'000, 9));
  EXPECT_FALSE(cache.Find({1, {}, 1}) || cache.Find({0, {}, 9}));
  EXPECT_TRUE(cache.Find({0, {}, 2}) && cache.Find({1, {}, 3}) && cache.Find({0, {}, 4}));
  cache.Forget(0);
  cache.Add({1, {}, 5}, BatchOf(20'000, 5));
  EXPECT_FALSE(cache.Find({0, {}, 4}));
  EXPECT_TRUE(cache.Find({1, {}, 3}) && cache.Find({1, {}, 5}));
}

}  // namespace
}  // namespace headrace::service
