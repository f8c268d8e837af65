// What a batch costs as ranks and lanes grow, counted between real schedules and lane tables.
#include <gtest/gtest.h>

#include "headrace/pipeline/fakes.h"
#include "headrace/service/reader/schedule.h"
#include "headrace/service/worker/lane_table.h"

namespace headrace::service {
namespace {

struct Shape {
  uint32_t ranks = 1;
  uint32_t lanes = 16;
  uint32_t workers = 2;
  size_t batch_bytes = 100'000;
  size_t worker_bytes = size_t{1} << 30;
  uint64_t batches = 4096;  // That all ranks take together.
  bool is_alone = false;    // Only the last rank reads, from workers of its own.
  bool in_rounds = false;
};

// Endless lanes, whose workers compute one batch at a time while trainers wait.
class CountedJob {
 public:
  explicit CountedJob(const Shape& shape)
      : shape_(shape), value_(Blob{.data = Buffer::CopyOf(std::string(shape.batch_bytes, 'x'))}) {
    v1::Job job;
    *job.mutable_pipeline() =
        ParsePipeline("source { length: 4096 splits {} } stages { batch { size: 8 } }");
    job.mutable_division()->set_lanes(shape.lanes);
    job.mutable_division()->set_round_size(shape.in_rounds ? shape.ranks : 0);
    const Plan plan = PlanPipeline(job.pipeline(), job.division()).value();
    Packet leases;
    for (uint32_t lane = 0; lane < shape.lanes; ++lane) {
      leases.header.mutable_routes()->add_lane_owners(1 + lane % shape.workers);
    }
    while (workers_.size() < shape.workers) workers_.emplace_back(shape.worker_bytes);
    for (uint32_t rank = shape.is_alone ? shape.ranks - 1 : 0; rank < shape.ranks; ++rank) {
      const ReadOptions options{.share = {rank, shape.ranks}, .private_workers = shape.is_alone};
      Schedule& reader = readers_.emplace_back(plan, job, options, rank);
      for (uint64_t id = 1; id <= shape.workers; ++id) reader.OnWorkerReady(WorkerId{id}, 4);
      EXPECT_EQ(reader.OnPacket(WorkerId::kNone, leases), Status());
      reader.Restart(0);
    }
    Train();
  }

  double ForEachBatch(uint64_t count) const {
    return static_cast<double>(count) / static_cast<double>(shape_.batches);
  }

  uint64_t messages = 0;
  uint64_t lane_mentions = 0;  // How often a message names a lane.
  uint64_t recomputed = 0;
  size_t peak_bytes = 0;                  // In one worker.
  std::map<uint32_t, uint64_t> computed;  // By lane.

 private:
  struct Worker {
    explicit Worker(size_t bytes) : budget{.limit = bytes} {}

    MemoryBudget budget;
    LaneTable table{budget};
    std::deque<LaneTable::Work> tasks;
  };

  void Train() {
    for (size_t rank = 0; rank < readers_.size(); ++rank) due_.insert(rank);
    for (uint64_t step = 0; step < shape_.batches / shape_.ranks; ++step) {
      for (size_t rank = 0; rank < readers_.size(); ++rank) {
        while (Exchange(), !readers_[rank].Ready()) ASSERT_TRUE(Compute()) << "step " << step;
        ASSERT_EQ(readers_[rank].Take().status(), Status());
        if (readers_[rank].WantsAdvance()) due_.insert(rank);
      }
    }
  }

  void Exchange() {
    while (!due_.empty()) {
      const size_t rank = due_.extract(due_.begin()).value();
      v1::Open open;
      open.set_rank(rank);
      open.set_ranks(readers_.size());
      for (const auto& [worker, header] : readers_[rank].Advance()) {
        const size_t number = static_cast<uint64_t>(worker) - 1;
        ++messages;
        lane_mentions += header.follow().bounds_size() / 5;
        ASSERT_EQ(workers_[number].table.Follow(LinkId{rank}, open, header.follow(), shape_.lanes),
                  Status());
        Serve(number);
      }
    }
  }

  bool Compute() {
    bool has_computed = false;
    for (size_t number = 0; number < workers_.size(); ++number) {
      Worker& worker = workers_[number];
      if (worker.tasks.empty()) continue;
      const auto& [lane, work] = worker.tasks.front();
      uint64_t& next = computed[lane->ref().lane()];
      ++(work.first < next ? recomputed : next);
      worker.table.Add(*lane, {work.first, {{{value_, 8}, {work.first + 1}, 500'000}}});
      worker.tasks.pop_front();
      peak_bytes = std::max(peak_bytes, worker.budget.used);
      Serve(number);
      has_computed = true;
    }
    return has_computed;
  }

  void Serve(size_t number) {
    Effects effects;
    std::ranges::move(workers_[number].table.Serve(effects),
                      std::back_inserter(workers_[number].tasks));
    for (auto& [link, packet] : effects.send) {
      const auto rank = static_cast<size_t>(link);
      ++messages;
      lane_mentions += packet.header.lane_report().lanes_size() / 3;
      ASSERT_EQ(readers_[rank].OnPacket(WorkerId{number + 1}, std::move(packet)), Status());
      due_.insert(rank);
    }
  }

  const Shape shape_;
  const Element value_;
  std::deque<Worker> workers_;
  std::deque<Schedule> readers_;
  std::set<size_t> due_;  // The readers that have had an event.
};

TEST(LaneCosts, MessagesForABatchDoNotGrowWithRanks) {
  const CountedJob few({.ranks = 8});
  const CountedJob many({.ranks = 256});
  EXPECT_LT(many.ForEachBatch(many.messages), 1.5 * few.ForEachBatch(few.messages));
  EXPECT_LT(many.ForEachBatch(many.lane_mentions), 2 * 16);
  EXPECT_EQ(many.recomputed, 0);
}

TEST(LaneCosts, MessagesForABatchDoNotGrowWithWorkers) {
  const CountedJob few({.ranks = 16, .workers = 4});
  const CountedJob many({.ranks = 16, .workers = 16});
  EXPECT_LT(many.ForEachBatch(many.messages), 1.5 * few.ForEachBatch(few.messages));
}

TEST(LaneCosts, MessagesForABatchDoNotGrowWithLanes) {
  const CountedJob few({.lanes = 16, .batches = 8192});
  const CountedJob many({.lanes = 4096, .batches = 8192});
  EXPECT_LT(many.ForEachBatch(many.messages), 1.5 * few.ForEachBatch(few.messages));
  EXPECT_LT(many.ForEachBatch(many.lane_mentions), 6);
}

TEST(LaneCosts, ALaneBeginsOnlyWhenTheNextStepsReachIt) {
  EXPECT_LT(CountedJob({.lanes = 4096, .batches = 10}).computed.size(), 300);
}

TEST(LaneCosts, WorkersWithLessMemoryThanAStepComputeNothingTwice) {
  const CountedJob job({.ranks = 64, .worker_bytes = 1'000'000, .batches = 1024});
  EXPECT_EQ(job.recomputed, 0);
  EXPECT_LT(job.peak_bytes, 1'000'000 + 2 * 32 * 101'000);
}

TEST(LaneCosts, ARankThatComputesForItselfHoldsFewOfTheOthersBatches) {
  for (const bool in_rounds : {false, true}) {
    const CountedJob job({.ranks = 512,
                          .workers = 1,
                          .batch_bytes = 1 << 20,
                          .is_alone = true,
                          .in_rounds = in_rounds});
    EXPECT_LT(job.peak_bytes, 40 << 20) << in_rounds;
    EXPECT_EQ(job.recomputed, 0) << in_rounds;
  }
}

}  // namespace
}  // namespace headrace::service
