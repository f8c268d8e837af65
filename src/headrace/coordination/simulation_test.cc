// The real coordinator and agents under seeded crashes, freezes, broken links and lost writes.
// HEADRACE_SEEDS sets how many seeds each of the first two tests runs.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <list>
#include <ranges>

#include "headrace/base/log.h"
#include "headrace/coordination/agent/coordinator_link.h"
#include "headrace/coordination/coordinator/service.h"
#include "headrace/rpc/simulated_world.h"

namespace headrace::coordination {
namespace {

using std::chrono::milliseconds;
using Operation = v1::Request::KeyOperation;

constexpr int kSteps = 12;

// In each step a task adds 1 to a counter, asks whether to checkpoint, and meets the others.
class Trial {
 public:
  struct Task {
    rpc::World::Process& process;
    std::shared_ptr<CoordinatorLink> link;
    std::unique_ptr<Ticker> ticker;
    CoordinatorLink::RequestPtr pending;
    int calls = 0;  // That were answered, the join included.
    Status failure;
    std::vector<int> checkpoints;

    int step() const { return (calls - 1) / 2; }
    bool done() const { return !process.alive || !failure.ok() || step() == kSteps; }
  };

  Trial(uint64_t seed, bool disk_lies = false) : world_(seed), disk_{.lies = disk_lies} {
    SetLogLevel(LogLevel::kNone);
    const uint32_t size = 2 + world_.random().Below(4);
    options_.tasks = TaskList::FromCounts({absl::StrCat("worker=", size)}).value();
    StartCoordinator();
    for (uint32_t index = 0; index < size; ++index) {
      rpc::World::Process& process = world_.Spawn();
      CoordinatorLink::Options link{.outage_max = std::chrono::minutes(5)};
      *link.join.mutable_task() = ToTask({"worker", index});
      Task& task =
          tasks.emplace_back(Task{process, std::make_shared<CoordinatorLink>(link, process)});
      task.pending = task.link->join_request();
      const rpc::Dial dial = [this, &process](rpc::EventsPtr events) {
        return world_.Dial(process, coordinator_process_, std::move(events));
      };
      task.ticker =
          std::make_unique<Ticker>("", kTick, [&task, dial] { task.link->Tick(dial); }, process);
    }
  }

  // False if it gets stuck. The victim, if there is one, is killed on the way.
  bool Run(Task* victim = nullptr) {
    Random& random = world_.random();
    const auto last_step = static_cast<int>(random.Below(kSteps - 1));
    const TimePoint deadline = world_.now() + std::chrono::minutes(5);
    for (int faults = 12; !std::ranges::all_of(tasks, &Task::done); world_.Step()) {
      if (world_.now() > deadline) return false;
      if (!coordinator_ && world_.now() >= restart_at_) StartCoordinator();
      if (random.Below(25) == 0 && faults > 0 && sums.size() > 1 && coordinator_) {
        --faults;
        CauseAFault();
      }
      for (Task& task : tasks) {
        if (!task.done() && random.Below(2) == 0) Advance(task);
      }
      if (victim && victim->process.alive && victim->calls > 0 && victim->step() == last_step) {
        world_.Kill(victim->process);
        victim->ticker = nullptr;
      }
    }
    return true;
  }

  std::list<Task> tasks;
  std::multiset<int64_t> sums;
  bool passed_early = false;

  ~Trial() { tasks.clear(); }

 private:
  void StartCoordinator() {
    coordinator_process_ = &world_.Spawn();
    coordinator_ = std::make_unique<Service>(options_, *coordinator_process_);
    EXPECT_EQ(
        coordinator_->Start({.journal = disk_.Open(*coordinator_process_), .compact_bytes = 1000}),
        Status());
    coordinator_process_->accept = coordinator_->Acceptor();
  }

  // None lasts as long as a heartbeat timeout. A link breaks only once it is some time since the
  // last fault, as an agent whose redial fails too is rightly taken for dead.
  void CauseAFault() {
    Random& random = world_.random();
    const TimePoint later = world_.now() + milliseconds(random.Below(2500));
    const uint64_t kind = disk_.lies ? 0 : random.Below(5);
    if (kind <= 1) {
      world_.Kill(*coordinator_process_);
      coordinator_ = nullptr;
      restart_at_ = later;
    } else if (world_.now() < calm_at_) {
      return;
    } else if (kind == 2) {
      coordinator_process_->frozen_until = later;
    } else {
      world_.BreakALink(/*silently=*/kind == 3);
    }
    calm_at_ = later + std::chrono::seconds(kind == 3 ? 7 : 2);
  }

  void Advance(Task& task) {
    if (task.pending) {
      const std::optional<v1::Reply> reply = task.link->Await(task.pending, TimePoint());
      if (!reply) return;
      task.pending = nullptr;
      task.failure = ToStatus(reply->failure());
      if (!task.failure.ok()) return;
      if (++task.calls % 2 == 0) {
        sums.insert(reply->number());
      } else {
        passed_early |= sums.size() < tasks.size() * task.step();
      }
      if (task.done()) return;
    }
    v1::Request request;
    if (task.calls % 2 == 1) {
      request.mutable_key()->set_kind(Operation::ADD);
      request.mutable_key()->set_amount(1);
    } else {
      const StatusOr<std::optional<bool>> is_due = task.link->PassStep(task.step(), TimePoint());
      task.failure = is_due.status();
      if (!is_due.value_or(std::nullopt)) return;
      if (**is_due) task.checkpoints.push_back(task.step());
      if (task.step() > 0 && world_.random().Below(10) == 0) task.link->Preempt();
      request.mutable_barrier()->set_name("step");
    }
    task.pending = task.link->Start(std::move(request), std::nullopt);
  }

  rpc::World world_;
  rpc::Disk disk_;
  Options options_;
  rpc::World::Process* coordinator_process_ = nullptr;
  std::unique_ptr<Service> coordinator_;
  TimePoint restart_at_;
  TimePoint calm_at_;
};

bool EachAddCountedOnce(const Trial& trial) {
  return std::ranges::equal(trial.sums,
                            std::views::iota(int64_t{1}, std::ssize(trial.tasks) * kSteps + 1));
}

TEST(CoordinationSimulation, CountersBarriersAndCheckpointsOutliveFaults) {
  size_t checkpoints = 0;
  for (uint64_t seed = 0; seed < rpc::SeedCount(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Trial trial(seed);
    ASSERT_TRUE(trial.Run());
    for (const Trial::Task& task : trial.tasks) {
      ASSERT_EQ(task.failure, Status());
      ASSERT_EQ(task.checkpoints, trial.tasks.front().checkpoints);
    }
    ASSERT_TRUE(EachAddCountedOnce(trial));
    ASSERT_FALSE(trial.passed_early);
    checkpoints += trial.tasks.front().checkpoints.size();
  }
  EXPECT_GT(checkpoints, rpc::SeedCount() / 2);
}

TEST(CoordinationSimulation, AllHearWhichTaskDied) {
  for (uint64_t seed = 0; seed < rpc::SeedCount(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Trial trial(seed);
    ASSERT_TRUE(trial.Run(&trial.tasks.front()));
    for (const Trial::Task& task : trial.tasks | std::views::drop(1)) {
      ASSERT_THAT(Message(task.failure), testing::ContainsRegex("task:0 .* is taken for dead"));
    }
    ASSERT_FALSE(trial.passed_early);
  }
}

TEST(CoordinationSimulation, NoticesADiskThatLiesAboutSyncing) {
  int wrong = 0;
  for (uint64_t seed = 0; seed < 10; ++seed) {
    Trial trial(seed, /*disk_lies=*/true);
    trial.Run();
    wrong += std::ranges::adjacent_find(trial.sums) != trial.sums.end() ? 1 : 0;
  }
  EXPECT_GT(wrong, 3);
}

}  // namespace
}  // namespace headrace::coordination
