// Positions of a mix in lanes, and of the windows in its inputs, under other settings.
#include <gmock/gmock.h>

#include <map>
#include <numeric>

#include "headrace/pipeline/fakes.h"
#include "headrace/pipeline/mix_position.h"

namespace headrace {
namespace {

// An input's samples are the numbers from a multiple of this on. With `by`, they are their lengths.
constexpr int64_t kInputSpan = 100'000;

class LaneMixTest : public testing::Test {
 protected:
  // By the input's number. Each has a filter, so the mix runs in lanes.
  using Weights = std::map<int64_t, double>;

  static std::unique_ptr<const Program> Build(const Weights& weights, uint32_t lanes,
                                              const std::string& settings = "",
                                              const std::string& stages = "") {
    std::string text = "source { mix { " + settings;
    for (const auto& [input, weight] : weights) {
      absl::StrAppend(&text, " inputs { name: 'n", input, "' weight: ", weight,
                      " pipeline { source { length: 20000 range { step: 1 start: ",
                      input * kInputSpan, " } } stages { filter { index: 2 } } ", stages, " } }");
    }
    Functions functions = FakeFunctions();
    functions.push_back(std::make_shared<FakeFunction>(
        [](int64_t value, uint64_t) { return std::vector<int64_t>{value}; }));
    v1::Division division;
    division.set_lanes(lanes);
    return Program::Build(ParsePipeline(text + " } }"), division, {}, functions).value();
  }

  // Adds lane 0's next samples to `got`, by input, and returns the position after them.
  Position Run(const Program& program, const Position& from, size_t count,
               std::map<int64_t, std::vector<int64_t>>& got) const {
    const std::unique_ptr<Lane> lane = program.OpenLane(0, from, context).value();
    for (; count > 0; --count) {
      const int64_t value = Integers(lane->Next(context).value().value().value)[0];
      got[value / kInputSpan].push_back(value);
    }
    return lane->Save();
  }

  ThreadPool threads{"test", 1};
  Context context{1, 0, threads, HeapAllocator(), HeapAllocator()};
};

TEST_F(LaneMixTest, EachInputGoesOnFromItsPlaceUnderOtherWeightsWithoutABurst) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Random random(seed);
    const auto lanes = static_cast<uint32_t>(1 + random.Below(3));
    const bool has_by = seed % 2 == 1;
    const std::string by = has_by ? "by {}" : "";
    const Weights before = {{1, 1}, {2, 1 + random.Below(9)}, {3, 1}, {5, 1}};
    const Weights after = {{1, 3}, {2, 1}, {4, 4}, {5, 0}};
    std::map<int64_t, std::vector<int64_t>> all;
    const Position position = Run(*Build(before, lanes, by), {}, 100 + random.Below(300), all);
    std::map<int64_t, std::vector<int64_t>> next;
    Run(*Build(after, lanes, by), position, 80, next);
    const auto amount = [&](int64_t input) {
      return static_cast<double>(next[input].size()) * static_cast<double>(has_by ? input : 1);
    };
    const double tolerance = has_by ? 8 : 3;
    EXPECT_NEAR(amount(1) / 3, amount(2), tolerance) << seed;
    EXPECT_NEAR(amount(1) / 3, amount(4) / 4, tolerance) << seed;
    EXPECT_TRUE(next[3].empty() && next[5].empty()) << seed;

    // Input 5 has only been paused.
    const Position later = Run(*Build(after, lanes, by), position, 80, all);
    Run(*Build({{1, 1}, {5, 1}}, lanes, by), later, 80, all);
    for (const int64_t input : {1, 2, 3, 4, 5}) {
      std::map<int64_t, std::vector<int64_t>> alone;
      Run(*Build({{input, 1}}, lanes), {}, all[input].size(), alone);
      // Where an input's lanes begin among the mix's depends on its name alone.
      EXPECT_EQ(all[input], alone[input]) << seed << " " << input;
    }
  }
}

TEST_F(LaneMixTest, AnOpenWindowKeepsItsExtentWhenTheBudgetIsDividedAnew) {
  // With 4,096 lanes the budget limits the windows. A repeat gives each lane samples enough.
  const std::string stages =
      "stages { repeat {} } stages { shuffle { window_samples: 9999 window_bytes: 9999999 } }";
  const auto one = Build({{1, 1}}, kLanesMax, "", stages);
  const auto three = Build({{1, 1}, {2, 0}, {3, 0}}, kLanesMax, "", stages);
  for (const auto& [from, to] : {std::pair(&one, &three), std::pair(&three, &one)}) {
    std::map<int64_t, std::vector<int64_t>> same;
    std::map<int64_t, std::vector<int64_t>> changed;
    Run(**from, {}, 2000, same);
    Run(**to, Run(**from, {}, 100, changed), 1900, changed);
    EXPECT_TRUE(
        std::ranges::equal(std::span(same[1]).first(400), std::span(changed[1]).first(400)));
    EXPECT_NE(same[1], changed[1]);
  }
}

TEST_F(LaneMixTest, ALanesPositionEndsWithTheCountsOfItsInputs) {
  std::map<int64_t, std::vector<int64_t>> got;
  const Position position = Run(*Build({{1, 1}, {2, 5}}, 2, "by {}"), {}, 70, got);
  const MixPosition mix = MixPosition::FromLane(position).value();
  ASSERT_EQ(mix.inputs.size(), 2);
  for (const int64_t input : {1, 2}) {
    EXPECT_EQ(mix.inputs[input - 1].samples, got[input].size());
    EXPECT_EQ(mix.inputs[input - 1].units,
              std::accumulate(got[input].begin(), got[input].end(), int64_t{0}));
  }
}

TEST_F(LaneMixTest, ADamagedPositionIsRefusedOrRead) {
  const auto program = Build({{1, 1}, {2, 5}}, 2, "by {}");
  std::map<int64_t, std::vector<int64_t>> got;
  const Position position = Run(*program, {}, 70, got);
  size_t refused = 0;
  for (size_t word = 0; word < position.size(); ++word) {
    for (const uint64_t value : {uint64_t{0}, uint64_t{1} << 40, UINT64_MAX}) {
      Position damaged = position;
      damaged[word] = value;
      const auto lane = program->OpenLane(0, damaged, context);
      refused += lane.ok() && (*lane)->Next(context).ok() ? 0 : 1;
    }
  }
  EXPECT_GT(refused, 10);
}

TEST(FoldPeriod, NeverFallsAndFitsItsBits) {
  uint64_t before = 0;
  for (uint64_t count = 1; count < UINT64_MAX / 2; count += count / 3 + 1) {
    EXPECT_GT(FoldPeriod(count), before);
    before = FoldPeriod(count);
  }
  EXPECT_LT(FoldPeriod(UINT64_MAX), uint64_t{1} << 31);
}

}  // namespace
}  // namespace headrace
