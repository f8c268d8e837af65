#include "headrace/pipeline/mix_order.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace headrace {
namespace {

using Counts = std::vector<uint64_t>;

v1::Source::Mix MixOf(const std::vector<double>& weights, bool stops_at_first) {
  v1::Source::Mix mix;
  mix.set_stops_at_first(stops_at_first);
  for (const double weight : weights) mix.add_inputs()->set_weight(weight);
  return mix;
}

MixOrder Endless(const std::vector<double>& weights) {
  return MixOrder::Make(MixOf(weights, true), Counts(weights.size(), kEndless)).value();
}

std::vector<double> RandomWeights(Random& random, size_t inputs, bool has_zeros) {
  std::vector<double> weights(inputs);
  for (double& weight : weights) {
    weight = random.Below(2) == 0 ? std::exp(random.Uniform(-3, 3)) : 1.0 + random.Below(4);
    if (has_zeros && random.Below(4) == 0) weight = 0;
  }
  weights[random.Below(inputs)] += 1;
  return weights;
}

TEST(MixOrder, EveryPrefixIsCloseToTheWeights) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Random random(seed);
    const std::vector<double> weights = RandomWeights(random, 2 + seed % 20, true);
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    const MixOrder order = Endless(weights);
    const uint64_t start = seed % 2 == 0 ? 0 : random.Below(uint64_t{1} << 36);
    Counts counts = order.CountsAt(start);
    for (uint64_t position = start; position < start + 1000; ++position) {
      const MixDraw draw = order.At(position);
      ASSERT_EQ(draw.index, counts[draw.input]++) << "seed " << seed;
      for (size_t i = 0; i < weights.size(); ++i) {
        ASSERT_NEAR(counts[i], (position + 1) * weights[i] / sum, weights.size() == 2 ? 1.01 : 2.5)
            << "seed " << seed;
      }
    }
  }
}

TEST(MixOrder, NoRankIsFavoured) {
  for (const std::vector<double>& weights : {std::vector{1.0, 1.0}, {2, 3}, {1, 3}, {1, 1, 1, 1}}) {
    const MixOrder order = Endless(weights);
    const double share = weights[0] / std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const uint64_t ranks : {2, 3, 4, 5, 8}) {
      std::vector<double> drawn(ranks);
      for (uint64_t i = 0; i < 2000 * ranks; ++i) drawn[i % ranks] += order.At(i).input == 0;
      for (const double count : drawn) EXPECT_NEAR(count / 2000, share, 0.045) << ranks;
    }
  }
}

TEST(MixOrder, SchedulesAndEndsGiveEachSampleAtMostOnce) {
  for (uint64_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const size_t inputs = 1 + random.Below(7);
    v1::Source source;
    auto& mix = *source.mutable_mix() = MixOf(RandomWeights(random, inputs, true), seed % 2 == 0);
    for (uint64_t count = 0, left = random.Below(4); left > 0; --left) {
      mix.add_changes_at(count += 1 + random.Below(40));
      const std::vector<double> weights = RandomWeights(random, inputs, true);
      for (size_t i = 0; i < inputs; ++i) mix.mutable_inputs(i)->add_later_weights(weights[i]);
    }
    ASSERT_TRUE(CheckMix(source).ok());
    Counts lengths(inputs);
    for (uint64_t& length : lengths) length = random.Below(8) == 0 ? kEndless : random.Below(80);
    const MixSchedule schedule(mix);
    const MixOrder order = MixOrder::Make(mix, lengths).value();

    const uint64_t end = std::min<uint64_t>(order.length(), 600);
    Counts counts(inputs);
    for (uint64_t position = 0; position < end; ++position) {
      if (position % 7 == 0) {
        ASSERT_EQ(order.CountsAt(position), counts);
      }
      const MixDraw draw = order.At(position);
      ASSERT_EQ(draw.index, counts[draw.input]++);
      ASSERT_LT(draw.index, lengths[draw.input]);
      const size_t phase = schedule.PhaseAt(position);
      ASSERT_TRUE(mix.stops_at_first() ? schedule.weights(phase)[draw.input] > 0
                                       : schedule.IsDrawn(draw.input, phase));
    }
    Counts in_ranges(inputs);
    for (uint64_t i = 0; i < end; i += 13) order.Count(i, std::min(end, i + 13), in_ranges);
    ASSERT_EQ(in_ranges, counts);
    if (end < order.length()) continue;

    const size_t last = mix.stops_at_first() ? schedule.PhaseAt(end) : schedule.phases() - 1;
    std::vector<bool> have_ended;
    for (size_t i = 0; i < inputs; ++i) {
      if (schedule.weights(last)[i] > 0) have_ended.push_back(counts[i] == lengths[i]);
    }
    ASSERT_GE(std::ranges::count(have_ended, true), mix.stops_at_first() ? 1 : have_ended.size());
  }
}

TEST(MixOrder, TheOthersKeepTheirProportionsWhenAnInputEnds) {
  const MixOrder order =
      MixOrder::Make(MixOf({4, 1, 2, 1}, false), Counts{400, 900, 600, 50}).value();
  ASSERT_EQ(order.length(), 1950);
  const std::vector<std::pair<uint64_t, Counts>> expected = {
      {400, {200, 50, 100, 50}}, {750, {400, 100, 200, 50}}, {1050, {400, 200, 400, 50}}};
  for (const auto& [position, counts] : expected) {
    for (size_t i = 0; i < 4; ++i) EXPECT_NEAR(order.CountsAt(position)[i], counts[i], 1);
  }
}

TEST(MixOrder, TakesTheLargestLengthsAndTheMostUnevenWeights) {
  const Counts halves(2, kLengthMax / 2);
  for (const double weight : {1.0, 1e-300, 1e300}) {
    const MixOrder all = MixOrder::Make(MixOf({1, weight}, false), halves).value();
    EXPECT_EQ(all.CountsAt(all.length()), halves);
    const MixOrder first = MixOrder::Make(MixOf({1, weight}, true), halves).value();
    EXPECT_EQ(std::ranges::max(first.CountsAt(first.length())), kLengthMax / 2);
  }
  EXPECT_FALSE(MixOrder::Make(MixOf({1, 1}, false), Counts{kLengthMax, 1}).ok());
}

}  // namespace
}  // namespace headrace
