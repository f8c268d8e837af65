// The promises of unordered jobs and their consumers, under the faults of trial.h.
#include <gmock/gmock.h>

#include "headrace/service/simulation/trial.h"

namespace headrace::service {
namespace {

using testing::HasSubstr;

// Slices of batches, and samples that depend on the pass, differ when the data is dealt on demand.
v1::Job UnorderedJob(Trial& run, uint64_t seed) {
  constexpr std::array kKinds = {0, 1, 2, 3, 4, 5, 7, 8};
  const int kind = kKinds.at(seed % kKinds.size());
  v1::Job job = MakeJob(kPipelines.at(kind), 3, run.random.Below(4));
  if (run.UpTo(4) == 1) job.mutable_division()->set_sharding(v1::Division::DATA);
  job.mutable_division()->set_on_demand(true);
  return job;
}

TEST(Simulation, AnUnorderedJobGivesEachSampleOnce) {
  for (uint64_t seed = 0; seed < rpc::SeedCount(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Trial run(seed);
    v1::Job job = UnorderedJob(run, seed);
    const uint32_t world_size = run.UpTo(3) == 1 ? run.UpTo(3) : 1;
    job.mutable_division()->set_on_demand(world_size == 1);
    const std::vector<Trainer*> ranks = run.AddRanks(job, world_size, {.ordered = false});
    ASSERT_EQ(run.cluster.Train(), Status());
    for (uint64_t epoch = 0; epoch < kEpochs; ++epoch) {
      ASSERT_EQ(SamplesOf(Merged(ranks, epoch)), SamplesOf(Expected(job, epoch)));
      ASSERT_EQ(Merged(ranks, epoch).size(), world_size * ranks[0]->taken[epoch].size());
    }
  }
}

ReadOptions Consumer() {
  return {.share = {.last_step = LastStep::kUneven},
          .ordered = false,
          .group = Group::kConsumers,
          .group_key = "job"};
}

// Some consumers read to the end and some leave early. One comes late, to find what they left.
StatusOr<bool> ConsumersGetEachSampleOnce(uint64_t seed, const SimulatedCluster::Options& options) {
  Trial run(seed, options);
  const v1::Job job = UnorderedJob(run, seed);
  const uint32_t count = 1 + run.UpTo(3);
  std::vector<Trainer*> consumers;
  if (run.UpTo(2) == 1) consumers = run.AddRanks(job, count, Consumer());
  while (consumers.size() < count) consumers.push_back(run.AddRanks(job, 1, Consumer())[0]);
  for (Trainer* consumer : consumers) consumer->end_epoch = 0;
  HR_RETURN_IF_ERROR(run.cluster.Connect());
  for (Trainer* consumer : std::span(consumers).subspan(1)) {
    consumer->end_epoch = kEpochs;
    if (run.UpTo(2) == 1) consumer->batches_left = run.UpTo(30);
  }
  HR_RETURN_IF_ERROR(run.cluster.Train());
  for (Trainer* consumer : std::span(consumers).subspan(1)) {
    HR_RETURN_IF_ERROR(run.cluster.Close(*consumer));
  }
  consumers[0]->end_epoch = kEpochs;
  HR_RETURN_IF_ERROR(run.cluster.Train());
  for (uint64_t epoch = 0; epoch < kEpochs; ++epoch) {
    if (SamplesOf(Merged(consumers, epoch)) != SamplesOf(Expected(job, epoch))) return false;
  }
  return true;
}

TEST(Simulation, ConsumersSplitAStreamExactly) {
  for (uint64_t seed = 0; seed < rpc::SeedCount(); ++seed) {
    const StatusOr<bool> exact = ConsumersGetEachSampleOnce(seed, {});
    ASSERT_TRUE(exact.value_or(false)) << "seed " << seed << ": " << exact.status();
  }
}

TEST(Simulation, ConsumersThatDieOrAreCutOffLoseNothingAndRepeatAFew) {
  uint64_t all_repeats = 0;
  for (uint64_t seed = 0; seed < rpc::SeedCount(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Trial run(seed, {.faults = 4});
    const v1::Job job = UnorderedJob(run, seed);
    const std::vector<Trainer*> consumers = run.AddRanks(job, 1 + run.UpTo(3), Consumer());
    for (Trainer* consumer : consumers) consumer->end_epoch = 0;
    ASSERT_EQ(run.cluster.Connect(), Status());
    for (Trainer* consumer : consumers) {
      consumer->end_epoch = 1;
      consumer->batches_left = run.UpTo(8);
    }
    ASSERT_EQ(run.cluster.Train(), Status());
    for (Trainer* consumer : std::span(consumers).subspan(1)) {
      if (run.UpTo(2) == 1) {
        run.cluster.world().Kill(consumer->process);
      } else {
        consumer->process.frozen_until = run.cluster.world().now() + std::chrono::seconds(6);
        consumer->batches_left = UINT64_MAX;
      }
    }
    consumers[0]->batches_left = UINT64_MAX;
    ASSERT_EQ(run.cluster.Train(), Status());
    const SampleSet got = SamplesOf(Merged(consumers, 0));
    const SampleSet expected = SamplesOf(Expected(job, 0));
    ASSERT_TRUE(std::ranges::includes(got, expected));
    // Each has taken at most 8 batches, and so has announced at most 16 more.
    ASSERT_LE(got.size() - expected.size(), (consumers.size() - 1) * (8 + 16) * 3);
    all_repeats += got.size() - expected.size();
  }
  EXPECT_GT(all_repeats, 0);
}

TEST(Simulation, NoticesADiskThatLiesAboutSyncing) {
  int wrong = 0;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const SimulatedCluster::Options options{.disk_lies = true, .dispatcher_faults_only = true};
    wrong += ConsumersGetEachSampleOnce(seed, options).value_or(true) ? 0 : 1;
  }
  EXPECT_GT(wrong, 5);
}

TEST(Simulation, WithoutAJournalConsumersFailAndDoNotHang) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const StatusOr<bool> exact =
        ConsumersGetEachSampleOnce(seed, {.journal = false, .dispatcher_faults_only = true});
    EXPECT_THAT(Message(exact.status()), HasSubstr("without --state-dir")) << "seed " << seed;
  }
}

TEST(Simulation, WithShardingOffOnlyWholeCopiesArrive) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    Trial run(seed);
    v1::Job job = MakeJob(kPipelines.at(seed % kResizable), 3);
    const SampleSet once = SamplesOf(Expected(job, 0));
    job.mutable_division()->set_sharding(v1::Division::OFF);
    job.mutable_division()->set_on_demand(true);
    const std::vector<Trainer*> ranks = run.AddRanks(job, 1, {.ordered = false});
    ASSERT_EQ(run.cluster.Train(), Status()) << "seed " << seed;
    const SampleSet all = SamplesOf(Merged(ranks, 0));
    ASSERT_GE(all.size(), once.size());
    for (int64_t sample : once) {
      ASSERT_EQ(all.count(sample), once.count(sample) * all.size() / once.size())
          << "seed " << seed;
    }
  }
}

TEST(Simulation, AFilterThatChangesItsMindIsAnError) {
  for (const bool on_demand : {false, true}) {
    FakeHost host;
    Random whim(1);
    host.functions[1] = std::make_shared<FakeFunction>(
        [&](int64_t, uint64_t) { return std::vector<int64_t>(whim.Below(2)); });
    Trial run(1, {.faults = 60}, host);
    v1::Job job =
        MakeJob("source { length: 500 splits {} } ~ stages { filter { index: 1 } }", 1, 3);
    job.mutable_division()->set_on_demand(on_demand);
    run.AddRanks(job, 1, {.ordered = !on_demand});
    EXPECT_THAT(Message(run.cluster.Train()), HasSubstr("not deterministic"));
  }
}

TEST(Simulation, OneSeedGivesOneHistory) {
  const auto history = [] {
    Trial run(3);
    const std::vector<Trainer*> ranks = run.AddRanks(UnorderedJob(run, 3), 2, Consumer());
    EXPECT_EQ(run.cluster.Train(), Status());
    return std::pair(Merged(ranks, 0), run.cluster.world().now());
  };
  EXPECT_EQ(history(), history());
}

}  // namespace
}  // namespace headrace::service
