// Ranks' schedules against workers' lane caches, with seeded delays, losses and moves.
#include <gmock/gmock.h>

#include "headrace/data/reader/schedule.h"
#include "headrace/data/worker/job_runner.h"
#include "headrace/pipeline/fakes.h"

namespace headrace::data {
namespace {

using Stream = std::vector<std::vector<int64_t>>;

struct FakeHost final : Host {
  StatusOr<Functions> Load(std::string_view) override { return functions; }
  Functions functions = FakeFunctions();
};

struct Scenario {
  std::string pipeline;
  uint32_t lanes = 0;
  uint32_t ranks = 1;
  size_t workers = 1;
  size_t reader_memory = 1 << 20;
  size_t worker_memory = 1 << 20;
  bool faults = false;
};

class Simulation {
 public:
  static constexpr uint64_t kEpochs = 2;

  Simulation(const Scenario& scenario, uint64_t seed, FakeHost host = {})
      : scenario_(scenario), random_(seed), taken_(scenario.ranks) {
    v1::Job job;
    *job.mutable_pipeline() = ParsePipeline("host_code: 0 " + scenario.pipeline);
    job.set_lanes(scenario.lanes);
    EXPECT_TRUE(job_->Load(job, std::vector{Element(Blob())}, &host).ok());
    for (uint32_t rank = 0; rank < scenario.ranks; ++rank) {
      const Share share{rank, scenario.ranks, LastStep::kUneven};
      schedules_.push_back(std::make_unique<Schedule>(plan(), share, scenario.reader_memory));
      schedules_.back()->Restart(0);
    }
    while (workers_.size() < scenario.workers) AddWorker();
    Lease();
  }

  // The ranks' batches of all epochs, merged again.
  StatusOr<Stream> Run() {
    const auto unfinished = [](const auto& schedule) { return schedule->epoch() < kEpochs; };
    for (int events = 0; std::ranges::any_of(schedules_, unfinished); ++events) {
      if (events == 2'000'000) return Error(StatusCode::kDeadlineExceeded, "stuck");
      HR_RETURN_IF_ERROR(Step());
    }
    Stream merged;
    for (uint64_t epoch = 0; epoch < kEpochs; ++epoch) {
      for (size_t step = 0; step < taken_[0][epoch].size(); ++step) {
        for (auto& rank : taken_) {
          if (step < rank[epoch].size()) merged.push_back(rank[epoch][step]);
        }
      }
    }
    return merged;
  }

  // The same stream, straight from the program.
  Stream Expected() {
    Stream stream;
    for (uint64_t epoch = 0; epoch < kEpochs; ++epoch) {
      const Context context = job_->MakeContext(epoch, nullptr, {});
      for (uint64_t i = 0; plan().indexed() && i < plan().length; ++i) {
        stream.push_back(Integers(job_->program().Compute(std::vector{i}, context)->at(0).value));
      }
      std::deque<std::unique_ptr<Lane>> lanes;
      for (uint32_t lane = 0; lane < plan().lanes; ++lane) {
        lanes.push_back(job_->program().OpenLane(lane, {}, context).value());
      }
      for (uint64_t turn = 0; !lanes.empty(); lanes.pop_front()) {
        const std::optional<Output> output = lanes.front()->Next(context).value();
        if (!output) continue;
        if (turn >= plan().skip && turn - plan().skip < plan().take) {
          stream.push_back(Integers(output->value));
        }
        ++turn;
        lanes.push_back(std::move(lanes.front()));
      }
    }
    return stream;
  }

  size_t peak_worker_bytes() const { return peak_worker_bytes_; }

 private:
  struct ServedLane {
    ServedLane(const v1::LaneRef& lane, MemoryBudget& budget, std::shared_ptr<JobRunner> job)
        : cache(lane, budget), runner(std::move(job), lane) {}

    LaneCache cache;
    LaneRunner runner;
    std::optional<LaneResult> computing;
  };

  struct Worker {
    MemoryBudget budget;
    std::map<std::pair<uint64_t, uint32_t>, ServedLane> lanes;
    std::map<uint32_t, std::deque<v1::Header>> inbox;  // By rank, as is outbox.
    std::map<uint32_t, std::deque<Packet>> outbox;
  };

  const Plan& plan() const { return job_->program().plan(); }

  template <typename Map>
  auto Any(Map& map) {
    return std::next(map.begin(), static_cast<ptrdiff_t>(random_.Below(map.size())));
  }

  void AddWorker() {
    const WorkerId id{++last_worker_};
    workers_[id].budget.limit = scenario_.worker_memory;
    for (const auto& schedule : schedules_) schedule->OnWorkerReady(id, 2);
  }

  // Ranks may disagree about the leases.
  void Lease() {
    std::vector<WorkerId> owners(plan().lanes);
    for (const auto& schedule : schedules_) {
      if (schedule == schedules_[0] || (scenario_.faults && random_.Below(4) == 0)) {
        for (WorkerId& owner : owners) owner = Any(workers_)->first;
      }
      schedule->OnOwners(owners);
    }
  }

  Status Step() {
    const auto rank = static_cast<uint32_t>(random_.Below(scenario_.ranks));
    Schedule& schedule = *schedules_[rank];
    const auto chosen = Any(workers_);
    Worker& worker = chosen->second;
    const uint64_t event = random_.Below(2000);
    if (event < 6 && scenario_.faults) {
      if (event < 2) {
        for (const auto& each : schedules_) each->OnWorkerLost(chosen->first, /*crashed=*/false);
        workers_.erase(chosen);
        AddWorker();
      }
      if (event == 5 && schedule.epoch() < kEpochs && restarts_++ < 3) {
        taken_[rank][schedule.epoch()].clear();
        schedule.Restart(schedule.epoch());
      }
      Lease();
    } else if (event < 400) {
      for (auto& [id, header] : schedule.Advance()) workers_.at(id).inbox[rank].push_back(header);
    } else if (event < 900 && !worker.inbox[rank].empty()) {
      HR_RETURN_IF_ERROR(Receive(worker, rank, worker.inbox[rank].front()));
      worker.inbox[rank].pop_front();
    } else if (event < 1300 && !worker.lanes.empty()) {
      Serve(worker, Any(worker.lanes)->second);
    } else if (event < 1800 && !worker.outbox[rank].empty()) {
      HR_RETURN_IF_ERROR(schedule.OnPacket(chosen->first, worker.outbox[rank].front()));
      worker.outbox[rank].pop_front();
    } else if (schedule.Ready() && schedule.epoch() < kEpochs) {
      Stream& taken = taken_[rank][schedule.epoch()];
      HR_ASSIGN_OR_RETURN(const std::optional<Output> output, schedule.Take());
      if (output) taken.push_back(Integers(output->value));
    }
    return {};
  }

  Status Receive(Worker& worker, uint32_t rank, const v1::Header& header) {
    if (header.has_fetch())
      worker.outbox[rank].push_back(job_->Answer(header.fetch(), nullptr, {}));
    if (header.has_follow()) {
      const v1::LaneRef& ref = header.follow().lane();
      v1::Open open;
      open.set_rank(rank);
      open.set_ranks(scenario_.ranks);
      auto lane =
          worker.lanes.try_emplace({ref.epoch(), ref.lane()}, ref, worker.budget, job_).first;
      return lane->second.cache.Follow(LinkId{rank}, open, header.follow());
    }
    const auto left = std::pair(header.unfollow().epoch(), header.unfollow().lane());
    for (auto& [key, lane] : worker.lanes) {
      if (header.has_reset() || (header.has_unfollow() && key == left)) {
        lane.cache.Unfollow(LinkId{rank});
      }
    }
    std::erase_if(worker.lanes, [](const auto& lane) { return !lane.second.cache.followed(); });
    return {};
  }

  void Serve(Worker& worker, ServedLane& lane) {
    if (lane.computing) lane.cache.Add(*std::exchange(lane.computing, std::nullopt));
    peak_worker_bytes_ = std::max(peak_worker_bytes_, worker.budget.used);
    Effects effects;
    if (const auto work = lane.cache.Serve(effects)) lane.computing = lane.runner.Run(*work, {});
    for (auto& [link, packet] : effects.send) {
      worker.outbox[static_cast<uint32_t>(link)].push_back(std::move(packet));
    }
  }

  Scenario scenario_;
  Random random_;
  ThreadPool threads_{"test", 1};
  std::shared_ptr<JobRunner> job_ = std::make_shared<JobRunner>(5, threads_);
  std::vector<std::unique_ptr<Schedule>> schedules_;
  std::map<WorkerId, Worker> workers_;
  uint64_t last_worker_ = 0;
  int restarts_ = 0;
  std::vector<std::array<Stream, kEpochs>> taken_;
  size_t peak_worker_bytes_ = 0;
};

constexpr std::array kPipelines = {
    "source { length: 101 range { step: 1 } }"
    "stages { shuffle { window_samples: 1 window_bytes: 1 } } stages { batch { size: 3 } }",
    "source { length: 12 splits {} } stages { batch { size: 3 } }",
    "source { length: 12 splits {} } stages { shuffle { window_samples: 9 window_bytes: 9999 } }"
    "stages { filter { index: 1 } } stages { batch { size: 2 } }",
    "source { length: 9 range { step: 1 } } stages { flat_map {} }"
    "stages { batch { size: 2 } } stages { skip: 7 }"
    "stages { take: 31 }",
};

TEST(Delivery, RanksGetExactlyTheStreamWhateverHappens) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Random random(seed);
    Simulation simulation({.pipeline = kPipelines.at(seed % kPipelines.size()),
                           .lanes = static_cast<uint32_t>(1 + random.Below(5)),
                           .ranks = static_cast<uint32_t>(1 + random.Below(4)),
                           .workers = 1 + random.Below(3),
                           .reader_memory = size_t{1} << (5 * random.Below(5)),
                           .worker_memory = size_t{1} << (5 * random.Below(5)),
                           .faults = true},
                          seed);
    const StatusOr<Stream> stream = simulation.Run();
    ASSERT_TRUE(stream.ok()) << "seed " << seed << ": " << stream.status();
    ASSERT_GT(stream->size(), 40);
    ASSERT_EQ(*stream, simulation.Expected()) << "seed " << seed;
  }
}

TEST(Delivery, AWorkerHoldsLittleMoreThanItsBudget) {
  Simulation simulation({.pipeline = "source { length: 99 splits {} }",
                         .lanes = 2,
                         .ranks = 3,

                         .worker_memory = 1000},
                        1);
  EXPECT_EQ(simulation.Run().value(), simulation.Expected());
  EXPECT_LT(simulation.peak_worker_bytes(), 4000);
}

TEST(Delivery, AFilterThatChangesItsMindIsAnError) {
  FakeHost host;
  Random whim(1);
  host.functions[1] = std::make_shared<FakeFunction>(
      [&](int64_t, uint64_t) { return std::vector<int64_t>(whim.Below(2)); });
  Simulation simulation(
      {.pipeline = "source { length: 500 splits {} } stages { filter { index: 1 } }",
       .lanes = 3,
       .workers = 2,
       .faults = true},
      1, host);
  EXPECT_THAT(Message(simulation.Run().status()), testing::HasSubstr("not deterministic"));
}

}  // namespace
}  // namespace headrace::data
