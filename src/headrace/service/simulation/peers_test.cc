// The promises of ranks that use each other's workers, under the faults of trial.h.
#include <gtest/gtest.h>

#include "headrace/service/simulation/trial.h"

namespace headrace::service {
namespace {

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

}  // namespace
}  // namespace headrace::service
