// Coordinated reads from the real dispatcher and workers, in a simulated world.
#include <gtest/gtest.h>

#include "headrace/compat/tf_data/gateway/coordinated_reads.h"
#include "headrace/compat/tf_data/gateway/stock_consumer.h"

namespace headrace::compat::tf_data {
namespace {

using namespace std::chrono_literals;

constexpr size_t kQuietSteps = 60;

// Trainers that each wait for all others after a few steps, and the pool that they read from.
class Training : public SimulatedPool {
 public:
  explicit Training(uint64_t seed) : SimulatedPool(seed, kEndless) {
    stock_data::JobRequest job;
    job.mutable_mode()->set_policy(stock_data::DYNAMIC);
    job.set_consumers(static_cast<int64_t>(2 + Below(2)));
    const size_t buffer = Below(2) == 0 ? 0 : 1 + Below(4);
    for (int64_t index = 0; index < job.consumers(); ++index) {
      consumers_.emplace_back(
          StockConsumer::Options{.client = Join(job),
                                 .index = index,
                                 .heartbeat_interval = std::chrono::milliseconds(20 + Below(300)),
                                 .buffer = buffer,
                                 .call = caller()});
    }
  }

  size_t consumers() const { return consumers_.size(); }

  // The trainers may stay idle meanwhile, with their buffers full.
  Status Pass(Duration time, bool trains) {
    for (const TimePoint end = now() + time; now() < end;) {
      HR_RETURN_IF_ERROR(Advance(trains));
    }
    return {};
  }

  Status Train(size_t steps) {
    const TimePoint deadline = now() + 1min;
    for (const size_t end = done() + steps; done() < end;) {
      if (now() > deadline) return Error(StatusCode::kDeadlineExceeded, "stuck");
      HR_RETURN_IF_ERROR(Advance(/*trains=*/true));
    }
    return {};
  }

  // The steps that all have taken.
  size_t done() const {
    size_t steps = SIZE_MAX;
    for (const StockConsumer& consumer : consumers_) {
      steps = std::min(steps, consumer.taken().size());
    }
    return steps;
  }

  // Whether the consumers had the elements of one round at this step.
  bool InStep(size_t step) const {
    int64_t expected = consumers_[0].taken()[step];
    return std::ranges::all_of(consumers_, [&](const StockConsumer& consumer) {
      return consumer.taken()[step] == std::exchange(expected, expected + kLanes);
    });
  }

  std::multiset<int64_t> Taken() const {
    std::multiset<int64_t> all;
    for (const StockConsumer& each : consumers_) {
      std::copy_n(each.taken().begin(), done(), std::inserter(all, all.end()));
    }
    return all;
  }

  // Trains until all have come that lie before an element that has come by now.
  Status AwaitAllSoFar() {
    std::set<int64_t> missing;
    for (int64_t number : Taken()) {
      while (number >= 0 && missing.insert(number).second) number -= kLanes;
    }
    for (size_t steps = 0; steps < 10 * kQuietSteps; steps += kQuietSteps) {
      for (const int64_t number : Taken()) missing.erase(number);
      if (missing.empty()) return {};
      HR_RETURN_IF_ERROR(Train(kQuietSteps));
    }
    return DataError("element ", *missing.begin(), " is lost");
  }

 private:
  Status Advance(bool trains) {
    Step();
    if (trains && done() == wanted_) wanted_ += 1 + Below(4) / 3 * Below(5);
    for (StockConsumer& consumer : consumers_) HR_RETURN_IF_ERROR(consumer.Step(now(), wanted_));
    return {};
  }

  std::vector<StockConsumer> consumers_;
  size_t wanted_ = 0;
};

// Workers come and go, down to none. It ends with kQuietSteps in which nothing happens. Gives the
// number of workers that the dispatcher may have lost.
StatusOr<size_t> Churn(Training& run, bool kills) {
  size_t deaths = 0;
  for (int change = 0; change < 8; ++change) {
    HR_RETURN_IF_ERROR(run.Train(1 + run.Below(8)));
    HR_RETURN_IF_ERROR(run.Pass(std::chrono::milliseconds(run.Below(30)), /*trains=*/true));
    for (size_t leaving = run.Below(run.workers() + 1); leaving > 0; --leaving) {
      const bool dies = kills && run.Below(4) > 0;
      dies ? run.KillAWorker() : run.DrainAWorker();
      deaths += dies ? 1 : 0;
      if (run.Below(2) > 0) continue;
      HR_RETURN_IF_ERROR(run.Pass(std::chrono::milliseconds(run.Below(1000)), run.Below(3) > 0));
    }
    if (kills && run.Below(8) == 0) {
      run.BreakALink();
      ++deaths;
    }
    for (size_t pool = 1 + run.Below(3); run.workers() < pool;) run.AddWorker();
  }
  HR_RETURN_IF_ERROR(run.Train(kQuietSteps));
  return deaths;
}

TEST(CoordinatedReads, WorkersThatJoinAndStopLoseNothingAndKeepConsumersInStep) {
  for (uint64_t seed = 0; seed < rpc::SeedCount(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Training run(seed);
    ASSERT_EQ(Churn(run, /*kills=*/false).status(), Status());
    ASSERT_EQ(run.Describe().repeated(), 0);
    for (size_t step = 0; step < run.done(); ++step) ASSERT_TRUE(run.InStep(step)) << step;
    const std::multiset<int64_t> taken = run.Taken();
    for (const int64_t number : taken) {
      ASSERT_EQ(taken.count(number), 1) << number;
      ASSERT_TRUE(number < Training::kLanes || taken.contains(number - Training::kLanes)) << number;
    }
  }
}

TEST(CoordinatedReads, WorkersThatAreKilledLoseNothingAndConsumersGetBackInStep) {
  size_t steps_apart = 0;
  for (uint64_t seed = 0; seed < rpc::SeedCount(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Training run(seed);
    const StatusOr<size_t> deaths = Churn(run, /*kills=*/true);
    ASSERT_EQ(deaths.status(), Status());
    for (size_t step = 0; step < run.done(); ++step) {
      steps_apart += run.InStep(step) ? 0 : 1;
      ASSERT_TRUE(run.InStep(step) || step + 10 < run.done()) << step;
    }
    ASSERT_EQ(run.AwaitAllSoFar(), Status());
    const std::multiset<int64_t> taken = run.Taken();
    const double counted = run.Describe().repeated();
    ASSERT_LE(taken.size() - std::set(taken.begin(), taken.end()).size(), counted);
    const size_t reserved = std::max<size_t>(2, kReservedMax / run.consumers()) * Training::kLanes;
    const size_t rounds = reserved + 2 * (kRoundsKeptMax + 1);
    ASSERT_LE(counted, *deaths * rounds * run.consumers());
  }
  EXPECT_GT(steps_apart, 0);
}

TEST(CoordinatedReads, AWorkerThatDiesWhileTheDispatcherIsDownLosesNothing) {
  for (uint64_t seed = 0; seed < rpc::SeedCount() / 3; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Training run(seed);
    run.AddWorker();
    ASSERT_EQ(run.Train(5 + run.Below(40)), Status());
    run.KillDispatcher();
    ASSERT_EQ(run.Pass(std::chrono::milliseconds(run.Below(1000)), /*trains=*/true), Status());
    run.KillAWorker();
    run.StartDispatcher();
    ASSERT_EQ(run.Train(kQuietSteps), Status());
    ASSERT_EQ(run.AwaitAllSoFar(), Status());
  }
}

}  // namespace
}  // namespace headrace::compat::tf_data
