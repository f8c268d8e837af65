#include <gmock/gmock.h>

#include <set>

#include "headrace/pipeline/fakes.h"

namespace headrace {
namespace {

using testing::HasSubstr;

constexpr char kShuffle[] = "stages { shuffle { window_samples: 9 window_bytes: 1000000 } }";

class PipelineTest : public testing::Test {
 protected:
  struct Run {
    std::vector<std::vector<int64_t>> outputs;
    std::vector<Position> positions;  // After each output.
  };

  static std::unique_ptr<const Program> Build(const std::string& text, uint32_t lanes,
                                              const Functions& functions = FakeFunctions()) {
    v1::Division division;
    division.set_lanes(lanes);
    if (text.find("shard {}") != std::string::npos) division.set_sharding(v1::Division::HINT);
    return Program::Build(ParsePipeline(text), division, {}, functions).value();
  }

  Run RunLane(const Program& program, uint32_t number, const Position& from = {}) const {
    Run run;
    const std::unique_ptr<Lane> lane = program.OpenLane(number, from, context).value();
    while (const std::optional<Output> output = lane->Next(context).value()) {
      run.outputs.push_back(Integers(output->value));
      run.positions.push_back(lane->Save());
    }
    return run;
  }

  ThreadPool threads{"test", 1};
  Context context{1, 0, threads, HeapAllocator(), HeapAllocator()};
};

constexpr char kSkipSome[] =
    "stages { map { index: 1 } } stages { skip_errors { fraction_max: 1 } }";

TEST_F(PipelineTest, OnlyAnImageFileThatIsAtFaultCanBeSkipped) {
  struct Exhausted final : Allocator {
    StatusOr<Buffer> Allocate(size_t) override {
      return Error(StatusCode::kResourceExhausted, "no room");
    }
  } exhausted;
  const Tensor names(DType::kBytes, {3}, std::vector<std::string>{"fd", "exe", "absent"});
  const Tensor labels(DType::kUint8, {3}, Buffer::CopyOf("abc"));
  const std::vector constants = {Element(Blob{.data = Buffer::CopyOf("/proc/self")}),
                                 Element(names), Element(labels)};
  const v1::Source files =
      ParsePipeline("source { length: 3 image_files { names: 1 labels: 2 } }").source();
  SourceSetup setup{{constants}, files};
  const Source source = KindOf(files).value()->build(setup).value();
  const Context tolerant{
      .threads = threads, .scratch = exhausted, .output = exhausted, .keeps_faults = true};
  EXPECT_THAT(Message(source.indexed->Get({{.index = 0}}, tolerant).value()[0].fault),
              HasSubstr("cannot read /proc/self/fd"));
  EXPECT_TRUE(IsWorkerFault(source.indexed->Get({{.index = 2}}, tolerant).status()));
  EXPECT_EQ(source.indexed->Get({{.index = 1}}, tolerant).status().code(),
            StatusCode::kResourceExhausted);
}

// A skip after a shuffle cannot be repeated.
std::string Repeated(const std::string& text) {
  if (text.find("skip:", text.find("shuffle")) != std::string::npos) return text;
  return text + "stages { repeat { count: 2 } }";
}

std::string RandomPipeline(Random& random, bool is_input = false) {
  std::string text = random.Below(2) == 0
                         ? "source { length: 6 splits { index: 0 } }"
                         : "source { length: 30 range { step: 1 } } stages { filter { index: 1 } }";
  if (random.Below(3) == 0) text += kSkipSome;
  bool batched = false;
  bool expanded = false;
  bool marked = is_input;
  for (uint64_t stages = random.Below(5); stages > 0; --stages) {
    const uint64_t kind = random.Below(11);
    if (kind == 0) text += kShuffle;
    if (kind == 1) text = Repeated(text);
    if (kind == 2) text += absl::StrCat("stages { take: ", random.Below(60), " }");
    if (kind == 3) text += absl::StrCat("stages { skip: ", random.Below(9), " }");
    if (kind == 7) text += "stages { shard { count: 3 index: 1 } }";
    if (kind == 8 && !std::exchange(marked, true)) text += "stages { shard {} }";
    if (batched) continue;
    if (kind == 9) {
      text +=
          "stages { bucket { boundaries: [9, 300] sizes: [2, 3, 4] "
          "window { window_samples: 11 window_bytes: 9999 } } }";
    }
    if (kind == 10) text += "stages { split { fraction: 0.3 } }";
    if (kind == 4) text += "stages { filter { index: 1 } }";
    if (kind == 5 && !std::exchange(expanded, true)) text += "stages { flat_map { index: 0 } }";
    if (kind == 6) text += "stages { batch { size: 4 } }";
    batched = kind == 6 || kind == 9;
  }
  return text;
}

std::string RandomMix(Random& random, bool stops_at_first, bool nests = true) {
  std::string text = absl::StrCat("source { mix { stops_at_first: ", stops_at_first ? 1 : 0);
  const bool has_schedule = random.Below(3) == 0;
  if (has_schedule) absl::StrAppend(&text, " changes_at: ", 1 + random.Below(40));
  for (uint64_t inputs = 1 + random.Below(3); inputs > 0; --inputs) {
    const std::string input = nests && random.Below(5) == 0
                                  ? RandomMix(random, stops_at_first, /*nests=*/false)
                                  : RandomPipeline(random, /*is_input=*/true);
    absl::StrAppend(&text, " inputs { pipeline { ", input, " } weight: ", 1 + random.Below(4));
    if (has_schedule) absl::StrAppend(&text, " later_weights: ", 1 + random.Below(4));
    text += " }";
  }
  text += " } }";
  if (random.Below(3) == 0) text += kShuffle;
  return random.Below(3) == 0 ? Repeated(text) : text;
}

TEST_F(PipelineTest, ALaneContinuesExactlyFromAnyOfItsPositions) {
  size_t resumed = 0;
  for (uint64_t seed = 0; seed < 600; ++seed) {
    Random random(seed);
    const std::string text = seed < 400 ? RandomPipeline(random) : RandomMix(random, seed % 2 == 0);
    const auto program = Build(text, 1 + random.Below(3));
    const auto lane = static_cast<uint32_t>(random.Below(program->plan().lanes));
    const Run whole = RunLane(*program, lane);
    for (size_t i = 0; i < whole.outputs.size();
         i += 1 + random.Below(whole.outputs.size() / 4 + 1)) {
      const Run rest = RunLane(*program, lane, whole.positions[i]);
      ASSERT_TRUE(std::ranges::equal(rest.outputs, std::span(whole.outputs).subspan(i + 1)))
          << text;
      ASSERT_TRUE(std::ranges::equal(rest.positions, std::span(whole.positions).subspan(i + 1)))
          << text;
      ++resumed;
    }
  }
  EXPECT_GT(resumed, 500);
}

TEST_F(PipelineTest, TheLaneCountChangesOnlyTheOrder) {
  const std::string text =
      absl::StrCat("source { length: 40 splits { index: 0 } }", "stages { filter { index: 1 } }",
                   kShuffle, "stages { repeat { count: 3 } }");
  const auto samples = [&](uint32_t lanes) {
    const auto program = Build(text, lanes);
    std::multiset<int64_t> all;
    for (uint32_t lane = 0; lane < lanes; ++lane) {
      for (const auto& output : RunLane(*program, lane).outputs) all.insert(output[0]);
    }
    return all;
  };
  EXPECT_GT(samples(1).size(), 500);
  EXPECT_EQ(samples(1), samples(7));
}

TEST_F(PipelineTest, AnyPipelineGivesTheSameSamplesInAnyNumberOfLanes) {
  for (uint64_t seed = 0; seed < 600; ++seed) {
    Random random(seed);
    const std::string text =
        seed < 400 ? RandomPipeline(random) : RandomMix(random, /*stops_at_first=*/false);
    const auto samples = [&](uint32_t lanes) {
      const auto program = Build(text, lanes);
      std::multiset<int64_t> all;
      for (uint32_t lane = 0; lane < program->plan().lanes; ++lane) {
        for (const auto& output : RunLane(*program, lane).outputs) {
          all.insert(output.begin(), output.end());
        }
      }
      return all;
    };
    EXPECT_EQ(samples(1), samples(2 + random.Below(8))) << text;
  }
}

TEST_F(PipelineTest, AWindowThatDiffersOnReplayIsAnError) {
  int64_t dropped = 1;
  const Functions functions = {FakeFunctions()[0],
                               std::make_shared<FakeFunction>([&](int64_t value, uint64_t) {
                                 return std::vector<int64_t>(value % 100 == dropped ? 0 : 1);
                               })};
  const auto program =
      Build(absl::StrCat("source { length: 3 splits {} } stages { filter { index: 1 } }", kShuffle),
            1, functions);
  const Position position = RunLane(*program, 0).positions[2];
  dropped = 2;
  EXPECT_THAT(Message(program->OpenLane(0, position, context).status()),
              HasSubstr("not deterministic"));
}

TEST_F(PipelineTest, AWindowClosesAtItsByteLimit) {
  const auto program = Build(
      "source { length: 2 splits {} } stages { shuffle { window_samples: 99 window_bytes: 1 } }",
      1);
  EXPECT_TRUE(std::ranges::is_sorted(RunLane(*program, 0).outputs));
}

TEST_F(PipelineTest, RepeatingNothingEnds) {
  const auto program = Build("source { length: 1 splits {} } stages { repeat {} }", 1);
  EXPECT_TRUE(RunLane(*program, 0).outputs.empty());
}

TEST_F(PipelineTest, WorkStopsWhenItIsCancelled) {
  const std::stop_source stop;
  context.stop = stop.get_token();
  stop.request_stop();
  const auto program = Build("source { length: 9 range { step: 1 } }", 0);
  EXPECT_EQ(program->Compute(0, context).status().code(), StatusCode::kCancelled);
}

TEST_F(PipelineTest, RefusesWhatDoesNotFit) {
  for (const char* text :
       {"source { length: 1 }", "source { length: 1 arrays { constant: 3 } }",
        "source { length: 1 image_files {} }", "source { splits { index: 9 } }",
        "source { range {} } stages {}", "source { range {} } stages { batch {} }",
        "source { range {} } stages { image {} }", "source { range {} } stages { bucket {} }",
        "source { range {} } stages { shard { count: 1 index: 1 } }"}) {
    EXPECT_EQ(Program::Build(ParsePipeline(text), {}, {}, FakeFunctions()).status().code(),
              StatusCode::kInvalidArgument)
        << text;
  }
  EXPECT_FALSE(Build("source { length: 9 range {} }", 0)->Compute(9, context).ok());
  const auto lanes = Build("source { length: 2 splits {} }", 2);
  EXPECT_FALSE(lanes->OpenLane(2, {}, context).ok());
  // After the digest, the reach and the phase, one split is open that the lane does not have.
  EXPECT_FALSE(lanes->OpenLane(0, {0, 0, 0, 0, 0, 1, 1, 77, 0}, context).ok());
}

// Counts what is allocated, and remembers the last buffer.
class Recorder final : public Allocator {
 public:
  StatusOr<Buffer> Allocate(size_t size) override {
    ++count;
    return last = Buffer::Allocate(size);
  }

  int count = 0;
  Buffer last;
};

TEST_F(PipelineTest, ImageStagesWriteStraightIntoTheBatch) {
  const std::vector constants = {
      Element(Tensor(DType::kUint8, {4, 8, 8, 3}, Buffer::CopyOf(std::string(768, 'a'))))};
  const v1::Pipeline pipeline = ParsePipeline(
      "source { length: 4 arrays {} } stages { image { resize { height: 5 width: 6 } } }"
      "stages { image { random_flip: 0.5 } } stages { batch { size: 4 } }");
  Recorder memory;
  const Context recorded{1, 2, threads, memory, memory};
  const auto batch = Program::Build(pipeline, {}, constants, {}).value()->Compute(0, recorded);
  ASSERT_EQ(batch->value.Describe(), "uint8[4, 5, 6, 3]");
  EXPECT_EQ(memory.count, 1);
  EXPECT_EQ(batch->value.As<Tensor>()->data().data(), memory.last.data());
}

TEST(ImageStages, AnErrorNamesTheStageAndTheValue) {
  const std::pair<const char*, const char*> cases[] = {
      {"decode { channels: 2 pixels_max: 1 }", "decode_image: .* not 2"},
      {"decode { channels: 3 }", "decode_image: .* not 0"},
      {"resize {}", "resize: .* not 0"},
      {"resize { height: 8 width: -1 }", "resize: .* not -1"},
      {"resize { height: 32768 width: 32768 }", "resize: .*32768 by 32768"},
      {"center_crop { height: 32769 width: 1 }", "center_crop: .* not 32769"},
      {"random_resized_crop { size { height: 8 } }", "random_resized_crop: .* not 0"},
      {"random_resized_crop { size { height: 8 width: 8 } scale_min: 0.9 scale_max: 0.1 }",
       "random_resized_crop: scale .*0.9, 0.1"},
      {"random_resized_crop { size { height: 8 width: 8 } scale_min: 1 scale_max: 1 ratio_min: 1 "
       "ratio_max: inf }",
       "random_resized_crop: ratio .*inf"},
      {"random_flip: nan", "random_flip: .* not nan"},
      {"normalize {}", "normalize: .* not 0 and 0"},
      {"normalize { mean: [0, 0] deviation: [1, 1, 1] }", "normalize: .* not 2 and 3"},
      {"normalize { mean: nan deviation: 1 }", "normalize: mean .* not nan"},
      {"normalize { mean: 0 deviation: 0 }", "normalize: std .* not 0"},
  };
  for (const auto& [op, pattern] : cases) {
    const Status status =
        PlanStage(ParsePipeline(absl::StrCat("stages { image { ", op, " } }")).stages(0)).status();
    EXPECT_EQ(status.code(), StatusCode::kInvalidArgument) << pattern;
    EXPECT_THAT(Message(status), testing::ContainsRegex(pattern));
  }
}

TEST(Plan, TheDataDecidesTheLanes) {
  const auto lanes = [](const std::string& text) {
    return PlanPipeline(ParsePipeline(text), {})->lanes;
  };
  EXPECT_EQ(lanes(absl::StrCat("source { length: 9999 range {} }", kShuffle)), 0);
  EXPECT_EQ(lanes("source { length: 100 range {} } stages { filter {} }"), 1);
  EXPECT_EQ(lanes("source { length: 9999 range {} } stages { filter {} }"), 16);
  EXPECT_EQ(lanes("source { length: 9 splits {} }"), 9);
  EXPECT_EQ(lanes(absl::StrCat("source { length: 9 splits {} }", kShuffle)), 3);
  EXPECT_EQ(lanes("source { length: 9 splits {} } stages { take: 1 } stages { filter {} }"), 1);
}

}  // namespace
}  // namespace headrace
