#include "headrace/service/worker/lane_cache.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "headrace/service/worker/batch_cache.h"

namespace headrace::service {
namespace {

LaneResult::Batch BatchOf(size_t bytes, uint64_t index) {
  return {{Element(Blob{.data = Buffer::CopyOf(std::string(bytes, 'x'))})}, {index + 1}};
}

class LaneCacheTest : public testing::Test {
 protected:
  void Follow(uint64_t link, uint64_t floor, uint64_t need, uint64_t through) {
    v1::Follow follow;
    follow.set_start(floor);
    follow.mutable_position()->add_words(floor);
    follow.set_floor(floor);
    follow.set_need(need);
    follow.set_through(through);
    ASSERT_TRUE(cache.Follow(LinkId{link}, {}, follow).ok());
  }

  // Computes up to `count` batches, one at a time, and says which.
  std::vector<uint64_t> Compute(size_t count) {
    std::vector<uint64_t> computed;
    Effects effects;
    for (auto work = cache.Serve(effects); work && computed.size() < count;
         work = cache.Serve(effects)) {
      cache.Add({work->first, {BatchOf(1000, work->first)}});
      computed.push_back(work->first);
    }
    return computed;
  }

  MemoryBudget budget{.limit = 10'000};
  LaneCache cache{{}, budget};
};

TEST_F(LaneCacheTest, HoldsLittleMoreThanItsBudgetHoweverFarAReaderLags) {
  Follow(1, 0, 1, 1000);
  for (uint64_t floor = 0; floor < 100; ++floor) {
    Follow(2, floor, floor + 1, floor + 1000);
    Follow(1, 0, 1, 1);
    Compute(1000);
    EXPECT_LT(budget.used, budget.limit + 3000);
  }
  EXPECT_GT(budget.used, 5000);
}

TEST_F(LaneCacheTest, ReadersThatAreApartTakeTurns) {
  Follow(1, 0, 50, 50);
  Follow(2, 500, 550, 550);
  EXPECT_THAT(Compute(4), testing::ElementsAre(0, 500, 1, 501));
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
