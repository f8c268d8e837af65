#include "headrace/service/reader/lane_merger.h"

#include <gtest/gtest.h>

namespace headrace::service {
namespace {

using LaneOutputs = std::vector<std::vector<LaneMarks>>;

// One rank's merger, whose lanes report just what it needs.
class MergingRank {
 public:
  MergingRank(const LaneOutputs& lanes, Plan plan, RankShare share, const v1::Bookmark& start = {})
      : lanes_(lanes),
        merger_(start, WithLanes(std::move(plan)), share, 0),
        taken_(start, lanes.size()) {}

  // Such as "B2", or "" at the end.
  std::string Next() {
    std::optional<PendingBatch> pending = merger_.NextStep();
    for (; !pending; pending = merger_.NextStep()) Report();
    if (pending->ends_epoch) return "";
    taken_.Apply(pending->delta);
    if (pending->padding) return "-";
    return absl::StrCat(std::string(1, static_cast<char>('A' + pending->lane)), pending->index);
  }

  v1::Bookmark Save() const {
    v1::Bookmark bookmark;
    taken_.Save(bookmark);
    return bookmark;
  }

  // The batches that were reported and belong to no step yet.
  uint64_t Waiting() const {
    uint64_t count = 0;
    for (uint32_t lane = 0; lane < lanes_.size(); ++lane) {
      count += merger_.follower(lane).log().known() - merger_.BoundsOf(lane).floor;
    }
    return count;
  }

 private:
  Plan WithLanes(Plan plan) const {
    plan.lanes = lanes_.size();
    return plan;
  }

  void Report() {
    merger_.Ask({.steps = 1});
    for (uint32_t lane = 0; lane < lanes_.size(); ++lane) {
      LaneFollower& follower = merger_.follower(lane);
      while (!follower.end() && follower.log().known() < merger_.BoundsOf(lane).need) {
        const uint64_t index = follower.log().known();
        if (index == lanes_[lane].size()) {
          follower.End({});
        } else {
          follower.log().Append({.marks = lanes_[lane][index]}, {lane, index + 1});
        }
      }
    }
  }

  const LaneOutputs& lanes_;
  LaneMerger merger_;
  LaneBookmark taken_;
};

std::string StreamOf(const LaneOutputs& lanes, const Plan& plan = {}) {
  MergingRank rank(lanes, plan, {});
  std::string stream;
  for (std::string batch; !(batch = rank.Next()).empty();) stream += batch + " ";
  return stream;
}

TEST(LaneMerger, FinishesAPeriodBeforeTheNextExceptInPlanVersion1) {
  const LaneOutputs lanes = {{{0}, {1}}, {{0}, {0}, {1}, {1}}, {{0}, {0}, {0}, {0}}};
  EXPECT_EQ(StreamOf(lanes), "A0 B0 C0 B1 C1 C2 C3 A1 B2 B3 ");
  EXPECT_EQ(StreamOf(lanes, {.is_v1 = true}), "A0 B0 C0 A1 B1 C1 B2 C2 B3 C3 ");
}

TEST(LaneMerger, EndsOnceOneInputIsExhaustedInAllLanesThatGoOn) {
  const LaneMarks first{.exhausted = {0}};
  const LaneMarks second{.exhausted = {1}};
  const LaneMarks both{.exhausted = {0, 1}};
  const LaneOutputs lanes = {{first, first, both, both}, {{}, second, second, second}, {{}}};
  EXPECT_EQ(StreamOf(lanes), "A0 B0 C0 A1 B1 A2 ");
  EXPECT_EQ(StreamOf({{first, first, first}, {{}}}), "A0 B0 A1 ");
}

LaneOutputs RandomLanes(Random& random) {
  LaneOutputs lanes(1 + random.Below(6));
  for (std::vector<LaneMarks>& lane : lanes) {
    LaneMarks marks;
    for (uint64_t left = random.Below(25); left > 0; --left) {
      if (random.Below(5) == 0) marks.period += 1 + random.Below(2);
      if (random.Below(12) == 0 && marks.exhausted.size() < 2) {
        marks.exhausted.push_back(marks.exhausted.size());
      }
      lane.push_back(marks);
    }
  }
  return lanes;
}

TEST(LaneMerger, TheStreamIsTheSameForAnyRanksAndResumes) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const LaneOutputs lanes = RandomLanes(random);
    const Plan plan{.skip = random.Below(3), .take = seed % 4 == 0 ? random.Below(30) : kEndless};
    std::string stream;
    v1::Bookmark place;
    for (bool is_over = false; !is_over;) {
      const auto world_size = static_cast<uint32_t>(1 + random.Below(5));
      std::deque<MergingRank> ranks;
      for (uint32_t rank = 0; rank < world_size; ++rank) {
        ranks.emplace_back(lanes, plan, RankShare{rank, world_size, LastStep::kPad}, place);
      }
      for (uint64_t steps = 1 + random.Below(3); steps > 0 && !is_over; --steps) {
        for (MergingRank& rank : ranks) {
          const std::string batch = rank.Next();
          is_over = batch.empty();
          if (batch.size() > 1) stream += batch + " ";
        }
      }
      place = ranks[0].Save();
      ASSERT_EQ(ranks.back().Save().DebugString(), place.DebugString()) << "seed " << seed;
    }
    ASSERT_EQ(stream, StreamOf(lanes, plan)) << "seed " << seed;
  }
}

TEST(LaneMerger, LanesThatAreHeldBackPileUpNoBatches) {
  constexpr uint32_t kRanks = 64;
  Random random(1);
  LaneOutputs lanes(16);
  for (uint64_t period = 0; period < 60; ++period) {
    for (auto& lane : lanes) lane.resize(lane.size() + 3 + random.Below(3), {period});
  }
  MergingRank rank(lanes, {}, {0, kRanks, LastStep::kPad});
  while (!rank.Next().empty()) ASSERT_LT(rank.Waiting(), 3 * kRanks);
}

}  // namespace
}  // namespace headrace::service
