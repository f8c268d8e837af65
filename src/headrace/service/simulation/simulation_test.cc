// The promises, under seeded crashes, freezes, broken links, delays and lost writes.
// HEADRACE_SEEDS sets how many seeds most tests run.
#include <gmock/gmock.h>

#include "absl/strings/str_replace.h"
#include "headrace/pipeline/course.h"
#include "headrace/pipeline/course_change.h"
#include "headrace/service/simulation/cluster.h"

namespace headrace::service {
namespace {

using testing::HasSubstr;
using Trainer = SimulatedCluster::Trainer;
using SampleSet = std::multiset<int64_t>;

constexpr uint64_t kEpochs = 2;

// In each, $ stands for a batch stage, whose size may change in the first five.
constexpr std::array kPipelines = {
    "source { length: 151 range { step: 1 } } ~ $",
    "source { length: 50 range { step: 1 } } ~ $ stages { repeat { count: 3 } }",
    "source { length: 14 splits {} } $",
    "source { length: 14 splits {} } ~ $ stages { repeat { count: 2 } }",
    "source { length: 14 range { step: 1 } } stages { flat_map {} } ~ $",
    "source { length: 20 splits {} } ~ stages { filter { index: 1 } } $",
    "source { length: 14 range { step: 1 } } stages { flat_map {} } $ stages { skip: 7 }"
    "stages { take: 31 }",
    "source { length: 3 splits {} } stages { flat_map {} } stages { skip: 5 } $",
    "source { length: 18 splits {} } stages { bucket { boundaries: 900 sizes: 3 sizes: 2 "
    "window { window_samples: 20 window_bytes: 9999 } } }",
    "source { mix { inputs { weight: 2 pipeline { source { length: 9 splits {} } ~ } } "
    "inputs { weight: 1 pipeline { source { length: 40 range { start: 5000 step: 1 } } } } } } $",
    "source { length: 20 splits {} } stages { map { index: 1 } } "
    "stages { skip_errors { fraction_max: 0.9 } } ~ $",
};
constexpr size_t kResizable = 5;

v1::Job MakeJob(const std::string& pipeline, uint64_t batch_size, uint32_t lanes = 0) {
  v1::Job job;
  *job.mutable_pipeline() = ParsePipeline(
      absl::StrReplaceAll("host_code: 0 " + pipeline,
                          {{"~", "stages { shuffle { window_samples: 9 window_bytes: 9999 } }"},
                           {"$", absl::StrCat("stages { batch { size: ", batch_size, " } }")}}));
  job.set_seed(5);
  job.mutable_division()->set_lanes(lanes);
  return job;
}

// An epoch's stream, straight from the program. Its short rounds are filled with empty batches.
Batches Expected(v1::Job job, uint64_t epoch) {
  job.mutable_division()->set_on_demand(false);
  const auto program = Program::Build(job.pipeline(), job.division(), {}, FakeFunctions()).value();
  const Plan& plan = program->plan();
  ThreadPool threads("", 0);
  const Context context{job.seed(), epoch, threads, HeapAllocator(), HeapAllocator()};
  Batches stream;
  for (uint64_t i = 0; plan.indexed() && i < plan.length; ++i) {
    stream.push_back(Integers(program->Compute(i, context)->value));
  }
  std::deque<std::deque<Output>> lanes(plan.lanes);
  for (uint32_t number = 0; number < plan.lanes; ++number) {
    const std::unique_ptr<Lane> lane = program->OpenLane(number, {}, context).value();
    while (std::optional<Output> output = lane->Next(context).value()) {
      lanes[number].push_back(*std::move(output));
    }
  }
  const uint32_t round_size = std::max(1U, plan.round_size);
  const auto period = [&](const std::deque<Output>& lane) {
    if (lane.empty()) return UINT64_MAX;
    return plan.is_v1 ? 0 : lane[std::min<size_t>(round_size, lane.size()) - 1].marks.period;
  };
  for (uint64_t turn = 0; !lanes.empty();) {
    const auto next = std::ranges::min_element(lanes, {}, period);
    if (next->empty()) break;
    for (uint32_t i = 0; i < round_size && !next->empty(); ++i, ++turn, next->pop_front()) {
      if (turn < plan.skip || turn - plan.skip >= plan.take) continue;
      stream.push_back(next->front().valid_rows == 0 ? Batch() : Integers(next->front().value));
    }
    stream.resize(DivideUp(stream.size(), round_size) * round_size);
    std::ranges::rotate(lanes, next + 1);
  }
  return stream;
}

SampleSet SamplesOf(const Batches& batches) {
  SampleSet samples;
  for (const Batch& batch : batches) samples.insert(batch.begin(), batch.end());
  return samples;
}

// What the ranks took of an epoch, step by step.
Batches Merged(const std::vector<Trainer*>& ranks, uint64_t epoch) {
  Batches merged;
  for (size_t step = 0, before = SIZE_MAX; merged.size() != before; ++step) {
    before = merged.size();
    for (Trainer* rank : ranks) {
      if (step < rank->taken[epoch].size()) merged.push_back(rank->taken[epoch][step]);
    }
  }
  return merged;
}

Batches WithoutPadding(Batches batches) {
  std::erase(batches, Batch());
  return batches;
}

// One seed's cluster and choices.
struct Trial {
  explicit Trial(uint64_t seed, const SimulatedCluster::Options& given = {}, FakeHost host = {})
      : random(Scramble(seed)), cluster(Vary(given), seed, std::move(host)) {}

  SimulatedCluster::Options Vary(SimulatedCluster::Options options) {
    options.workers = 1 + random.Below(3);
    options.worker_memory = size_t{1} << (5 * random.Below(5));
    return options;
  }
  uint32_t UpTo(uint32_t most) { return 1 + random.Below(most); }

  std::vector<Trainer*> AddRanks(const v1::Job& job, uint32_t count,
                                 ReadOptions options = {.share = {.last_step = LastStep::kPad}}) {
    std::vector<Trainer*> ranks;
    for (uint32_t rank = 0; rank < count; ++rank) {
      options.share = {rank, count, options.share.last_step};
      options.memory_bytes = size_t{1} << (5 * random.Below(5));
      ranks.push_back(&cluster.AddTrainer(job, options));
      ranks.back()->end_epoch = kEpochs;
      ranks.back()->reader->AllowPadding();
    }
    return ranks;
  }

  // The loader of one of `processes`, which has no service.
  Trainer* AddPeer(const v1::Job& job, RankShare share, uint32_t process, uint32_t processes,
                   int network = 0) {
    const PeerOptions peers{{.process = process, .workers = UpTo(2)}, processes};
    Trainer& trainer = cluster.AddPeer(job, {.share = share, .peers = peers}, network);
    trainer.end_epoch = kEpochs;
    trainer.reader->AllowPadding();
    return &trainer;
  }

  Random random;
  SimulatedCluster cluster;
};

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

// A rank's batches of an epoch, with LastStep::kPad.
Batches ShareOf(Batches stream, const RankShare& share) {
  stream.resize(DivideUp(stream.size(), share.world_size) * share.world_size);
  Batches own;
  for (size_t i = share.rank; i < stream.size(); i += share.world_size) own.push_back(stream[i]);
  return own;
}

// Some ranks have two processes, and some none. Some come late, are behind a firewall or have
// another seed, and some stop for good, die or close after a few steps.
TEST(Simulation, PeersGetTheirOwnBatchesWhateverTheOthersDo) {
  for (uint64_t seed = 0; seed < rpc::SeedCount() / 2; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Trial run(seed, {.faults = 4});
    v1::Job job = MakeJob(kPipelines.at(2 + seed % 7), 3, run.UpTo(7));
    const uint32_t world_size = 1 + run.UpTo(3);
    const uint32_t processes = world_size + run.random.Below(3);
    if (run.UpTo(4) == 1) job.mutable_division()->set_round_size(world_size);
    std::vector<std::tuple<Trainer*, RankShare, v1::Job>> ranks;
    const auto add = [&](uint32_t process) {
      const RankShare share{process % world_size, world_size, LastStep::kPad};
      job.set_seed(run.UpTo(10) == 1 ? 6 : 5);
      const int network = run.UpTo(8) == 1 ? 1 : 0;
      ranks.emplace_back(run.AddPeer(job, share, process, processes, network), share, job);
    };
    const uint32_t early = run.UpTo(processes);
    for (uint32_t process = 0; process < early; ++process) add(process);
    for (auto& [trainer, share, own] : ranks) trainer->batches_left = run.random.Below(6);
    ASSERT_EQ(run.cluster.Train(), Status());
    for (auto& [trainer, share, own] : ranks) {
      const uint32_t fate = run.UpTo(10);
      if (fate == 1) trainer->process.frozen_until = TimePoint::max();
      if (fate == 2) run.cluster.world().Kill(trainer->process);
      if (fate == 3) trainer->reader->Close();
      if (fate > 4) trainer->batches_left = UINT64_MAX;
    }
    for (uint32_t process = early; process < processes; ++process) {
      if (run.UpTo(4) != 1) add(process);
    }
    ASSERT_EQ(run.cluster.Train(), Status());
    for (auto& [trainer, share, own] : ranks) {
      for (uint64_t epoch = 0; epoch < kEpochs; ++epoch) {
        Batches expected = ShareOf(Expected(own, epoch), share);
        if (trainer->batches_left == 0) {
          expected.resize(std::min(expected.size(), trainer->taken[epoch].size()));
        }
        ASSERT_EQ(trainer->taken[epoch], expected);
      }
    }
  }
}

TEST(Simulation, PeersResumeAtPlacesOfTheirOwn) {
  for (uint64_t seed = 0; seed < rpc::SeedCount() / 5; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Trial run(seed, {.faults = 2});
    const v1::Job job = MakeJob(kPipelines.at(2 + seed % 7), 3, run.UpTo(5));
    std::vector<Trainer*> ranks;
    for (uint32_t rank = 0; rank < 3; ++rank) {
      ranks.push_back(run.AddPeer(job, {rank, 3, LastStep::kPad}, rank, 3));
      ranks.back()->end_epoch = 1;
    }
    std::vector<v1::Bookmark> places;  // After 1, 2, ... steps.
    for (int step = 0; step < 6; ++step) {
      for (Trainer* rank : ranks) rank->batches_left = 1;
      ASSERT_EQ(run.cluster.Train(), Status());
      places.push_back(ranks[0]->reader->Save());
      for (Trainer* rank : ranks) {
        ASSERT_EQ(rank->reader->Save().DebugString(), places.back().DebugString());
      }
    }
    for (Trainer* rank : ranks) {
      const uint32_t steps = run.UpTo(places.size());
      ASSERT_EQ(rank->reader->Resume(places[steps - 1]), Status());
      rank->taken[0].resize(steps);
      rank->pass = nullptr;
      rank->batches_left = UINT64_MAX;
    }
    ASSERT_EQ(run.cluster.Train(), Status());
    ASSERT_EQ(WithoutPadding(Merged(ranks, 0)), Expected(job, 0));
  }
}

TEST(Simulation, PeersThatStartTogetherComputeEachSampleOnce) {
  for (uint64_t seed = 0; seed < 14; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    std::map<uint64_t, int> calls;  // By key, which differs for each sample and epoch.
    FakeHost host;
    host.functions[1] = std::make_shared<FakeFunction>([&](int64_t value, uint64_t key) {
      ++calls[key];
      return std::vector{value};
    });
    SimulatedCluster cluster({.workers = 0, .faults = 0}, seed, host);
    const uint32_t world_size = 2 + seed % 4;
    const v1::Job job = MakeJob(
        "source { length: 60 splits {} } stages { filter { index: 1 } } ~ $", 3, 1 + seed % 7);
    std::vector<Trainer*> ranks;
    for (uint32_t rank = 0; rank < world_size; ++rank) {
      const ReadOptions options{.share = {rank, world_size, LastStep::kPad},
                                .memory_bytes = 100,  // An epoch is longer than the prefetch.
                                .peers = PeerOptions{{.process = rank}, world_size}};
      ranks.push_back(&cluster.AddPeer(job, options));
      ranks.back()->end_epoch = kEpochs;
      ranks.back()->reader->AllowPadding();
    }
    while (ranks[0]->reader->stats().epoch < kEpochs) {
      for (Trainer* rank : ranks) rank->batches_left = 4;
      ASSERT_EQ(cluster.Train(), Status());
    }
    int total = 0;
    for (const auto& [key, count] : calls) total += count;
    ASSERT_GT(calls.size(), 500);
    EXPECT_EQ(total, calls.size());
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
