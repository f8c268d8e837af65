// Changes of course, with lanes that stop at any places, however far apart those are.
#include <gmock/gmock.h>

#include <map>

#include "headrace/pipeline/course.h"
#include "headrace/pipeline/course_change.h"
#include "headrace/pipeline/fakes.h"

namespace headrace {
namespace {

class CourseTest : public testing::Test {
 protected:
  static constexpr int64_t kSpan = 1000;  // Input i has the numbers from i * kSpan on.
  static constexpr int kInputs = 4;

  struct Job {
    std::map<int, uint64_t> weights;  // By the input's number.
    std::array<uint64_t, kInputs> lengths{};
    uint32_t lanes = 1;
    bool mixes_in_lanes = false;
    bool has_window = false;
  };

  // Each input makes two passes.
  static v1::Pipeline PipelineOf(const Job& job) {
    const std::string shuffle = "stages { shuffle { window_samples: 7 window_bytes: 9999 } }";
    const std::string filter = "stages { filter { index: 2 } }";
    std::string text = "source { mix {";
    for (const auto& [input, weight] : job.weights) {
      absl::StrAppend(&text, " inputs { name: 'n", input, "' weight: ", weight,
                      " pipeline { source { length: ", job.lengths.at(input),
                      " range { step: 1 start: ", input * kSpan, " } } ", shuffle,
                      " stages { repeat { count: 2 } } ", job.mixes_in_lanes ? filter : "", " } }");
    }
    return ParsePipeline(absl::StrCat(text, " } } ", filter, job.has_window ? shuffle : ""));
  }

  static StatusOr<std::unique_ptr<const Program>> Build(const Job& job, const std::string& course) {
    Functions functions = FakeFunctions();
    functions.push_back(std::make_shared<FakeFunction>(
        [](int64_t value, uint64_t) { return std::vector<int64_t>{value}; }));
    v1::Division division;
    division.set_lanes(job.lanes);
    division.set_course(course);
    return Program::Build(PipelineOf(job), division, {}, functions);
  }

  // Takes up to `most` samples of each lane. Every position must lead to the next when restored.
  void Take(const Job& job, Random& random, uint64_t most) {
    const auto program = Build(job, course).value();
    while (bookmark.lanes_size() < static_cast<int>(job.lanes)) bookmark.add_lanes();
    for (uint32_t number = 0; number < job.lanes; ++number) {
      auto& words =
          *bookmark.mutable_lanes(static_cast<int>(number))->mutable_position()->mutable_words();
      Position position(words.begin(), words.end());
      const auto lane = program->OpenLane(number, position, context).value();
      for (uint64_t left = most == kEndless ? most : random.Below(most); left > 0; --left) {
        const std::optional<Output> output = lane->Next(context).value();
        if (!output) break;
        ++counts[Integers(output->value)[0]];
        if (random.Below(8) == 0) {
          const auto again = program->OpenLane(number, position, context).value();
          ASSERT_TRUE(again->Next(context).value());
          ASSERT_EQ(again->Save(), lane->Save());
        }
        position = lane->Save();
      }
      words.Assign(position.begin(), position.end());
    }
  }

  Status Change(const Job& from, const Job& to) {
    const std::string old =
        course.empty() ? CourseOf(Build(from, "").value()->plan(), PipelineOf(from).source(), {})
                       : course;
    HR_ASSIGN_OR_RETURN(
        ChangedCourse changed,
        ChangeCourse(old, bookmark, Build(to, "").value()->plan(), PipelineOf(to).source()));
    course = std::move(changed.course);
    bookmark = std::move(changed.bookmark);
    return {};
  }

  ThreadPool threads{"test", 1};
  Context context{1, 0, threads, HeapAllocator(), HeapAllocator()};
  std::string course;
  v1::Bookmark bookmark;
  std::map<int64_t, int> counts;
};

TEST_F(CourseTest, EachSampleComesOnceInEachPass) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    course.clear();
    bookmark.Clear();
    counts.clear();
    Job job{{{0, 1}, {1, 3}},
            {20, 31, 9, 14},
            static_cast<uint32_t>(1 + random.Below(4)),
            seed % 2 == 1,
            seed % 3 == 0};
    const Job first = job;
    for (int change = 0; change < 5; ++change) {
      Take(job, random, 12);
      Job next = job;
      const int input = static_cast<int>(random.Below(kInputs));
      next.weights[input] = random.Below(5);
      next.lengths.at(random.Below(kInputs)) += random.Below(9);
      if (!job.has_window && random.Below(3) == 0) next.weights.erase(input);
      next.weights[0] = 1 + random.Below(3);
      ASSERT_EQ(Change(job, next), Status());
      job = next;
    }
    Job last = job;
    for (int input = 0; input < kInputs; ++input) last.weights[input] = 1;
    ASSERT_EQ(Change(job, last), Status());
    Take(last, random, kEndless);
    for (int input = 0; input < kInputs; ++input) {
      for (int64_t i = 0; std::cmp_less(i, last.lengths.at(input)); ++i) {
        // A sample that came later may have missed the first pass.
        const int least = std::cmp_less(i, first.lengths.at(input)) ? 2 : 1;
        ASSERT_THAT(counts[input * kSpan + i], testing::AllOf(testing::Ge(least), testing::Le(2)))
            << input * kSpan + i;
      }
    }
  }
}

TEST_F(CourseTest, ADamagedCourseIsRefusedOrRead) {
  const google::protobuf::LogSilencer silencer;  // Of names that are not UTF-8.
  for (const bool mixes_in_lanes : {false, true}) {
    Random random(3);
    course.clear();
    bookmark.Clear();
    const Job before{{{0, 1}, {1, 3}}, {20, 31, 9, 14}, 2, mixes_in_lanes};
    const Job after{{{0, 2}, {2, 1}}, {26, 31, 9, 14}, 2, mixes_in_lanes};
    Take(before, random, 30);
    ASSERT_EQ(Change(before, after), Status());
    const Plan plan = Build(before, "").value()->plan();
    size_t refused = 0;
    for (size_t i = 0; i < course.size(); ++i) {
      std::string damaged = course;
      damaged[i] = static_cast<char>(damaged[i] ^ (1 << random.Below(8)));
      ChangeCourse(damaged, bookmark, plan, PipelineOf(before).source()).status().IgnoreError();
      const auto program = Build(after, damaged);
      refused += program.ok() ? 0 : 1;
      if (!program.ok()) continue;
      const auto& words = bookmark.lanes(0).position().words();
      const auto lane = (*program)->OpenLane(0, {words.begin(), words.end()}, context);
      for (int left = 40; left > 0 && lane.ok() && (*lane)->Next(context).ok();) --left;
    }
    EXPECT_GT(refused, course.size() / 4);
  }
}

TEST(IndexSet, NumbersTheIndicesThatItLacks) {
  const IndexSet set({{4, 5}, {0, 2}, {9, 9}});
  EXPECT_THAT((std::array{set.NthMissing(0), set.NthMissing(1), set.NthMissing(2)}),
              testing::ElementsAre(2, 3, 5));
  EXPECT_THAT(set.WithMissing(IndexSet({{1, 3}})).Encode(), testing::ElementsAre(0, 2, 1, 3));
  EXPECT_THAT(set.Slice(1, 4).Encode(), testing::ElementsAre(0, 1, 2, 1));
  EXPECT_TRUE(IndexSet::Decode(set.Encode(), 5).ok());
  EXPECT_FALSE(IndexSet::Decode(set.Encode(), 4).ok());
}

}  // namespace
}  // namespace headrace
