#include "headrace/service/reader/spread.h"

#include <gmock/gmock.h>

namespace headrace::service {
namespace {

using Rows = std::vector<uint64_t>;

TEST(Spread, TakesFromTheStepBeforeOnlyIfItMust) {
  EXPECT_EQ(StepLength(Rows{8, 8, 8, 8, 4}, 4), 4);
  EXPECT_EQ(StepLength(Rows{8, 8, 8, 8, 3}, 4), 2);
  EXPECT_EQ(StepLength(Rows{8, 8, 3}, 4), 3);
  EXPECT_EQ(StepLength(Rows{3}, 4), std::nullopt);
  EXPECT_EQ(StepLength(Rows{1, 1, 2, 2}, 3), std::nullopt);
  EXPECT_EQ(StepLength(Rows{8, 8, 1, 1, 1, 1, 1}, 2), 1);
}

TEST(Spread, GivesEachRowToOneRankAndEachRankARow) {
  Random random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const auto ranks = static_cast<uint32_t>(2 + random.Below(9));
    const uint64_t size = 2 + random.Below(12);
    Rows rows(ranks + random.Below(ranks), size);
    rows.push_back(1 + random.Below(size));
    const uint64_t steps = DivideUp(rows.size(), ranks);
    std::span<const uint64_t> left(rows);
    for (uint64_t step = 0; step < steps; ++step) {
      const size_t length = StepLength(left, ranks).value_or(0);
      ASSERT_GT(length, 0) << "trial " << trial;
      Rows covered(length);
      for (uint32_t rank = 0; rank < ranks; ++rank) {
        const auto [run, part] = PartOf(left.first(length), {rank, ranks});
        ASSERT_GT(part.count, 0);
        ASSERT_EQ(part.first, covered.at(run));
        covered[run] += part.count;
      }
      ASSERT_THAT(covered,
                  testing::ElementsAreArray(left.begin(), left.begin() + std::ssize(covered)));
      left = left.subspan(length);
    }
    ASSERT_TRUE(left.empty());
  }
}

}  // namespace
}  // namespace headrace::service
