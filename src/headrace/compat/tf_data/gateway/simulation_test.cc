// Ordinary reads from the real dispatcher and workers, in a simulated world.
#include <gtest/gtest.h>

#include "headrace/compat/tf_data/gateway/stock_reader.h"

namespace headrace::compat::tf_data {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kLength = 240;

enum class Faults {
  kPlanned,  // Workers join and stop, and the dispatcher restarts.
  kSingle,   // Also, workers die, and links and connections break.
  kDouble,   // Also while the dispatcher is down.
};

// Up to three clients of one job, whose trainers go at any pace.
class Reading : public SimulatedPool {
 public:
  Reading(uint64_t seed, bool cached) : SimulatedPool(seed, cached ? kEndless : kLength) {
    stock_data::JobRequest job;
    is_sharded_ = cached || Below(4) > 0;
    job.mutable_mode()->set_policy(is_sharded_ ? stock_data::DYNAMIC : stock_data::OFF);
    job.set_cached(cached);
    for (uint64_t count = 1 + Below(3); readers_.size() < count;) {
      readers_.emplace_back(
          StockReader::Options{.client = Join(job),
                               .trainer = cached ? absl::StrCat("trainer", readers_.size()) : "",
                               .heartbeat_interval = std::chrono::milliseconds(20 + Below(300)),
                               .buffer = Below(2) == 0 ? 0 : 1 + Below(4),
                               .call = caller()});
      paces_.push_back(1);
    }
    // What docs/tf-data.md promises for one death.
    const size_t unacknowledged = readers_.size() * kDefaultTasksPerWorker;
    bound_ = unacknowledged + (cached ? readers_.size() * kUnreportedMax : 0);
    is_cached_ = cached;
  }

  const std::vector<StockReader>& readers() const { return readers_; }
  int copies() const { return is_sharded_ ? 1 : lanes(); }
  // The most that the faults so far may repeat.
  size_t repeats_max() const {
    return deaths_ * (bound_ + (is_cached_ ? 0 : lanes() * kReservedMax));
  }
  size_t counted() const { return static_cast<size_t>(Describe().tf_data(0).repeated()); }

  Status Until(const std::function<bool()>& done) {
    for (const TimePoint deadline = now() + 2min; !done();) {
      if (now() > deadline) return Error(StatusCode::kDeadlineExceeded, "stuck");
      Step();
      for (size_t i = 0; i < readers_.size(); ++i) {
        if (paces_[i] == kGone) continue;
        const bool takes = paces_[i] != kIdle && Below(paces_[i]) == 0;
        HR_RETURN_IF_ERROR(readers_[i].Step(now(), takes ? 1 : 0));
      }
    }
    return {};
  }

  Status Pass(Duration time) {
    return Until([this, end = now() + time] { return now() >= end; });
  }

  Status Suffer(Faults faults) {
    for (int& pace : paces_) {
      if (pace != kGone) pace = Below(4) == 0 ? kIdle : 1 + static_cast<int>(Below(8));
    }
    HR_RETURN_IF_ERROR(Pass(std::chrono::milliseconds(Below(400))));
    if (Below(6) == 0) HR_RETURN_IF_ERROR(RestartDispatcher(faults));
    // Four deaths in quick succession would be blamed on an element.
    for (size_t leaving = Below(std::min<size_t>(workers(), 2) + 1); leaving > 0; --leaving) {
      // A worker that stops takes what it has sent for received, by a dead client too.
      const bool dies = faults != Faults::kPlanned && (Below(4) > 0 || has_lost_a_client());
      dies ? Kill() : DrainAWorker();
      if (Below(2) == 0) HR_RETURN_IF_ERROR(Pass(std::chrono::milliseconds(Below(300))));
    }
    for (size_t pool = 1 + Below(3); workers() < pool;) AddWorker();
    HR_RETURN_IF_ERROR(Pass(std::chrono::milliseconds(150 + Below(200))));
    if (faults == Faults::kPlanned || Below(3) > 0) return {};
    Below(2) == 0 ? BreakALink() : BreakConnections();
    ++deaths_;
    return Pass(500ms);
  }

  // The client makes no further call, but perhaps to say that it has closed.
  void LoseClient(size_t index, bool closes) {
    paces_[index] = kGone;
    deaths_ += 4;  // It may leave responses unacknowledged at each worker.
    stock_data::Number request;
    request.set_value(readers_[index].client());
    if (closes) caller()("", "ReleaseIterationClient", request);
  }

  // One trainer after the other reads to the end, while the rest stand still. All workers may die
  // when each is about to end.
  Status Finish(bool kills) {
    for (int& pace : paces_) pace = pace == kGone ? kGone : kIdle;
    for (size_t i = 0; i < readers_.size(); ++i) {
      if (paces_[i] == kGone) continue;
      paces_[i] = 1;
      const size_t near_end = kLength * copies() - Below(8);
      HR_RETURN_IF_ERROR(Until([&] { return readers_[i].ended() || Distinct() >= near_end; }));
      if (kills) {
        while (workers() > 0) Kill();
        AddWorker();
      }
      HR_RETURN_IF_ERROR(Until([&] { return readers_[i].ended(); }));
    }
    return {};
  }

  void Hurry() { std::ranges::fill(paces_, 1); }

  std::map<int64_t, int> Counts() const {
    std::map<int64_t, int> counts;
    for (const StockReader& reader : readers_) {
      for (const int64_t number : reader.received()) ++counts[number];
    }
    return counts;
  }

 private:
  static constexpr int kIdle = 0;
  static constexpr int kGone = -1;

  bool has_lost_a_client() const { return std::ranges::count(paces_, kGone) > 0; }

  void Kill() {
    KillAWorker();
    ++deaths_;
  }

  Status RestartDispatcher(Faults faults) {
    // Unless faults may be double, it has dealt with the last ones, and is back before the next.
    if (faults != Faults::kDouble) HR_RETURN_IF_ERROR(Pass(1s));
    KillDispatcher();
    HR_RETURN_IF_ERROR(Pass(std::chrono::milliseconds(Below(500))));
    if (faults == Faults::kDouble && Below(2) == 0) Kill();
    StartDispatcher();
    return faults == Faults::kDouble ? Status() : Pass(2s);
  }

  size_t Distinct() {
    seen_.resize(readers_.size());
    for (size_t i = 0; i < readers_.size(); ++i) {
      for (; seen_[i] < readers_[i].received().size(); ++seen_[i]) {
        if (++counts_[readers_[i].received()[seen_[i]]] <= copies()) ++distinct_;
      }
    }
    return distinct_;
  }

  std::vector<StockReader> readers_;
  std::vector<int> paces_;  // A trainer takes an element at one step in so many.
  bool is_sharded_ = false;
  bool is_cached_ = false;
  size_t bound_ = 0;
  size_t deaths_ = 0;
  std::vector<size_t> seen_;
  std::map<int64_t, int> counts_;
  size_t distinct_ = 0;
};

// Gives the number of elements that came too often.
StatusOr<size_t> ReadAnEpoch(Reading& run, Faults faults) {
  if (faults != Faults::kPlanned && run.readers().size() > 1 && run.Below(3) == 0) {
    HR_RETURN_IF_ERROR(run.Until([&] { return run.Counts().size() > kLength / 4; }));
    run.LoseClient(1, /*closes=*/run.Below(2) == 0);
  }
  for (int change = 0; change < 4; ++change) HR_RETURN_IF_ERROR(run.Suffer(faults));
  HR_RETURN_IF_ERROR(run.Finish(/*kills=*/faults != Faults::kPlanned && run.Below(2) == 0));
  std::map<int64_t, int> counts = run.Counts();
  size_t repeats = 0;
  for (int64_t number = 0; number < kLength; ++number) {
    if (counts[number] < run.copies()) return DataError("element ", number, " is lost");
    repeats += counts[number] - run.copies();
  }
  return repeats;
}

// Likewise. Each trainer reads on until it has all that any had when the faults ended.
StatusOr<size_t> ReadFromTheCache(Reading& run, Faults faults) {
  const auto has_begun = [](const StockReader& reader) { return !reader.received().empty(); };
  HR_RETURN_IF_ERROR(run.Until([&] { return std::ranges::all_of(run.readers(), has_begun); }));
  HR_RETURN_IF_ERROR(run.Pass(1s));
  for (int change = 0; change < 4; ++change) HR_RETURN_IF_ERROR(run.Suffer(faults));
  std::set<int64_t> wanted;
  for (const auto& [last, count] : run.Counts()) {
    int64_t number = last;
    while (number >= 0 && wanted.insert(number).second) number -= Reading::kLanes;
  }
  run.Hurry();
  size_t repeats = 0;
  for (const StockReader& reader : run.readers()) {
    std::set<int64_t> missing = wanted;
    size_t seen = 0;
    const Status status = run.Until([&] {
      while (seen < reader.received().size()) missing.erase(reader.received()[seen++]);
      return missing.empty();
    });
    if (!status.ok()) return WithContext(status, absl::StrCat("awaiting ", *missing.begin()));
    repeats += seen - std::set(reader.received().begin(), reader.received().end()).size();
  }
  return repeats;
}

class OrdinaryReads : public testing::TestWithParam<bool> {
 protected:
  // Calls `check` with each seed's run, in which nothing was lost, and its repeats.
  static void ForEachSeed(Faults faults, const std::function<void(Reading&, size_t)>& check) {
    const bool cached = GetParam();
    for (uint64_t seed = 0; seed < rpc::SeedCount() / (cached ? 5 : 2) && !HasFailure(); ++seed) {
      SCOPED_TRACE(absl::StrCat("seed ", seed));
      Reading run(seed, cached);
      const StatusOr<size_t> repeats = (cached ? ReadFromTheCache : ReadAnEpoch)(run, faults);
      ASSERT_EQ(repeats.status(), Status());
      check(run, *repeats);
    }
  }
};

INSTANTIATE_TEST_SUITE_P(Simulation, OrdinaryReads, testing::Bool(),
                         [](const auto& each) { return each.param ? "Cached" : "Shared"; });

TEST_P(OrdinaryReads, PlannedChangesLoseAndRepeatNothing) {
  ForEachSeed(Faults::kPlanned, [](Reading& run, size_t repeats) {
    EXPECT_EQ(repeats, 0);
    EXPECT_EQ(run.counted(), 0);
  });
}

TEST_P(OrdinaryReads, FaultsLoseNothingAndRepeatNoMoreThanIsCountedOrPromised) {
  size_t all = 0;
  ForEachSeed(Faults::kSingle, [&](Reading& run, size_t repeats) {
    all += repeats;
    EXPECT_LE(repeats, run.counted());
    EXPECT_LE(run.counted(), run.repeats_max());
  });
  EXPECT_GT(all, 0);
}

TEST_P(OrdinaryReads, FaultsWhileTheDispatcherIsDownLoseNothing) {
  size_t all = 0;
  ForEachSeed(Faults::kDouble, [&](Reading&, size_t repeats) { all += repeats; });
  EXPECT_GT(all, 0);
}

}  // namespace
}  // namespace headrace::compat::tf_data
