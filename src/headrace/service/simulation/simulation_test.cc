// The promises of ordered jobs, under the faults of trial.h.
#include <gtest/gtest.h>

#include "headrace/pipeline/course.h"
#include "headrace/pipeline/course_change.h"
#include "headrace/service/simulation/trial.h"

namespace headrace::service {
namespace {

TEST(Simulation, RanksGetExactlyTheStreamInEqualSteps) {
  for (uint64_t seed = 0; seed < rpc::SeedCount(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Trial run(seed);
    v1::Job job = MakeJob(kPipelines.at(seed % kPipelines.size()), 3, run.UpTo(5));
    const uint32_t world_size = run.UpTo(4);
    if (run.UpTo(3) == 1) job.mutable_division()->set_round_size(world_size);
    if (run.UpTo(4) == 1) job.mutable_division()->set_sharding(v1::Division::DATA);
    job.mutable_division()->set_has_plan_v1(run.UpTo(5) == 1);
    job.set_share(run.UpTo(3) == 1);
    std::vector<std::vector<Trainer*>> jobs;
    while (jobs.size() < (job.share() ? 2 : 1)) jobs.push_back(run.AddRanks(job, world_size));
    ASSERT_EQ(run.cluster.Train(), Status());
    for (uint64_t epoch = 0; epoch < kEpochs; ++epoch) {
      Batches expected = Expected(job, epoch);
      ASSERT_GT(expected.size(), 20);
      expected.resize(DivideUp(expected.size(), world_size) * world_size);
      for (const auto& ranks : jobs) ASSERT_EQ(Merged(ranks, epoch), expected);
    }
  }
}

TEST(Simulation, AJobGoesOnWithOtherRanksAndBatchSizes) {
  for (uint64_t seed = 0; seed < rpc::SeedCount(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Trial run(seed, {.faults = 5});
    const size_t kind = seed % kPipelines.size();
    const bool resizes = kind < kResizable && run.UpTo(2) == 1;
    const uint32_t lanes = run.UpTo(5);
    v1::Bookmark place;
    std::array<Batches, kEpochs> taken;
    for (int attempt = 0; attempt < 4; ++attempt) {
      const v1::Job job = MakeJob(kPipelines.at(kind), resizes ? run.UpTo(5) : 3, lanes);
      const std::vector<Trainer*> ranks = run.AddRanks(job, run.UpTo(4));
      const uint64_t steps = attempt == 3 ? UINT64_MAX : run.random.Below(12);
      for (Trainer* rank : ranks) {
        ASSERT_EQ(rank->reader->Resume(place), Status());
        rank->batches_left = steps;
      }
      ASSERT_EQ(run.cluster.Train(), Status());
      place = ranks[0]->reader->Save();
      for (Trainer* rank : ranks) {
        ASSERT_EQ(rank->reader->Save().DebugString(), place.DebugString());
        ASSERT_EQ(run.cluster.Close(*rank), Status());
      }
      for (uint64_t epoch = 0; epoch < kEpochs; ++epoch) {
        std::ranges::copy(WithoutPadding(Merged(ranks, epoch)), std::back_inserter(taken[epoch]));
      }
    }
    for (uint64_t epoch = 0; epoch < kEpochs; ++epoch) {
      const Batches expected = Expected(MakeJob(kPipelines.at(kind), 3, lanes), epoch);
      ASSERT_EQ(SamplesOf(taken[epoch]), SamplesOf(expected));
      ASSERT_TRUE(resizes || taken[epoch] == expected);
    }
  }
}

// The seed chooses between an indexed job, lanes after an indexed mix, and a mix in lanes.
v1::Job MixedJob(Trial& run, uint64_t seed, uint64_t length, bool has_b) {
  const char* stages = seed % 3 == 2 ? "stages { flat_map {} } ~" : "~";
  const auto input = [&](const char* name, uint64_t start, uint64_t samples) {
    return absl::StrCat("inputs { name: '", name, "' weight: ", run.UpTo(5),
                        " pipeline { source { length: ", samples, " range { step: 1 start: ", start,
                        " } } ", stages, " } } ");
  };
  const std::string a = input("a", 0, length);
  const std::string b = has_b ? input("b", 100, 12) : "";
  return MakeJob(absl::StrCat("source { mix { ", a, b, "} } ",
                              seed % 3 == 1 ? "stages { filter { index: 1 } }" : "", " $"),
                 3, 1 + seed % 4);
}

TEST(Simulation, AJobGoesOnWithOtherWeightsInputsAndData) {
  const auto plan_of = [](const v1::Job& job) {
    return PlanPipeline(job.pipeline(), job.division()).value();
  };
  for (uint64_t seed = 0; seed < rpc::SeedCount(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Trial run(seed, {.faults = 5});
    v1::Job job = MixedJob(run, seed, 40, true);
    std::string course = CourseOf(plan_of(job), job.pipeline().source(), {});
    v1::Bookmark place;
    Batches taken;
    for (uint64_t change = 1;; ++change) {
      const std::vector<Trainer*> ranks = run.AddRanks(job, run.UpTo(2));
      for (Trainer* rank : ranks) {
        ASSERT_EQ(rank->reader->Resume(place), Status());
        rank->end_epoch = 1;
        rank->batches_left = change == 4 ? UINT64_MAX : 1;
      }
      ASSERT_EQ(run.cluster.Train(), Status());
      place = ranks[0]->reader->Save();
      for (Trainer* rank : ranks) ASSERT_EQ(run.cluster.Close(*rank), Status());
      std::ranges::copy(WithoutPadding(Merged(ranks, 0)), std::back_inserter(taken));
      if (change == 4) break;
      job = MixedJob(run, seed, 40 + 5 * change, change == 3 || run.UpTo(2) == 1);
      const ChangedCourse changed =
          ChangeCourse(course, place, plan_of(job), job.pipeline().source()).value();
      job.mutable_division()->set_course(course = changed.course);
      place = changed.bookmark;
    }
    job.mutable_division()->clear_course();
    ASSERT_EQ(SamplesOf(taken), SamplesOf(Expected(job, 0)));
  }
}

// A map after the batch stage makes workers cut the batches, where otherwise the reader does.
TEST(Simulation, SpreadStepsHaveEachSampleOnceAndNoPadding) {
  for (uint64_t seed = 0; seed < rpc::SeedCount(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Trial run(seed, {.faults = 5});
    const size_t kind = seed % kResizable;
    const char* after = kind != 1 && run.UpTo(2) == 1 ? " stages { map {} }" : "";
    v1::Job job = MakeJob(absl::StrCat(kPipelines.at(kind), after), 3 + run.UpTo(3), run.UpTo(3));
    const uint32_t world_size = 1 + run.UpTo(3);
    const SampleSet expected = SamplesOf(Expected(job, 0));
    job.set_share(run.UpTo(3) == 1);
    const auto take = [&](const v1::Bookmark& place, uint64_t steps) {
      const std::vector<Trainer*> ranks = run.AddRanks(job, world_size, {});
      for (Trainer* rank : ranks) {
        EXPECT_EQ(rank->reader->Resume(place), Status());
        rank->end_epoch = 1;
        rank->batches_left = steps;
      }
      EXPECT_EQ(run.cluster.Train(), Status());
      return std::pair(Merged(ranks, 0), ranks[0]->reader->Save());
    };
    const Batches whole = take({}, UINT64_MAX).first;
    ASSERT_EQ(SamplesOf(whole), expected);
    ASSERT_EQ(WithoutPadding(whole), whole);
    ASSERT_EQ(whole.size() % world_size, 0);
    auto [resumed, place] = take({}, whole.size() / world_size - run.UpTo(2));
    std::ranges::copy(take(place, UINT64_MAX).first, std::back_inserter(resumed));
    ASSERT_EQ(resumed, whole);
  }
}

// With little memory, its workers discard the other ranks' batches, which a last step may want.
TEST(Simulation, ARankThatComputesForItselfGetsWhatItWouldFromAPool) {
  for (uint64_t seed = 0; seed < rpc::SeedCount() / 2; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Trial run(seed, {.faults = 3});
    v1::Job job = MakeJob(kPipelines.at(seed % kPipelines.size()), 4, run.UpTo(20));
    const uint32_t world_size = 1 + run.UpTo(12);
    if (run.UpTo(3) == 1) job.mutable_division()->set_round_size(world_size);
    const RankShare share{run.UpTo(world_size) - 1, world_size};
    const size_t memory = size_t{1} << (4 * run.UpTo(4));
    Trainer& pooled = run.cluster.AddTrainer(job, {.share = share});
    Trainer& alone = run.cluster.AddTrainer(
        job, {.share = share, .memory_bytes = memory, .private_workers = true});
    for (Trainer* trainer : {&pooled, &alone}) {
      trainer->end_epoch = kEpochs;
      trainer->reader->AllowPadding();
    }
    ASSERT_EQ(run.cluster.Train(), Status());
    ASSERT_FALSE(pooled.taken[0].empty());
    ASSERT_EQ(alone.taken, pooled.taken);
  }
}

}  // namespace
}  // namespace headrace::service
