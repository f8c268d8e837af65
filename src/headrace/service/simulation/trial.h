// For tests of the promises, under seeded crashes, freezes, broken links, delays and lost writes.
// HEADRACE_SEEDS sets how many seeds most tests run.
#pragma once

#include <array>
#include <set>
#include <string>
#include <vector>

#include "headrace/service/simulation/cluster.h"

namespace headrace::service {

using Trainer = SimulatedCluster::Trainer;
using SampleSet = std::multiset<int64_t>;

inline constexpr uint64_t kEpochs = 2;

// In each, $ stands for a batch stage, whose size may change in the first five.
inline constexpr std::array kPipelines = {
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
inline constexpr size_t kResizable = 5;

// In `pipeline`, ~ stands for a shuffle and $ for a batch stage.
v1::Job MakeJob(const std::string& pipeline, uint64_t batch_size, uint32_t lanes = 0);

// An epoch's stream, straight from the program. Its short rounds are filled with empty batches.
Batches Expected(v1::Job job, uint64_t epoch);
// What the ranks took of an epoch, step by step.
Batches Merged(const std::vector<Trainer*>& ranks, uint64_t epoch);
SampleSet SamplesOf(const Batches& batches);
Batches WithoutPadding(Batches batches);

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

}  // namespace headrace::service
