#include "headrace/service/reader/pinned_processes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

namespace headrace::service {
namespace {

using Process = PinnedProcesses::Process;

v1::WorkerInfo Info(uint64_t id) {
  v1::WorkerInfo info;
  info.set_id(id);
  return info;
}

// False if nothing changed.
bool Place(PinnedProcesses& pinned, std::vector<Process>& processes) {
  const auto [dropped, added] = pinned.Place(processes);
  for (const auto& [id, info] : added) processes.push_back({id, info.id()});
  for (WorkerId id : dropped) std::erase_if(processes, [&](auto& each) { return each.id == id; });
  return !dropped.empty() || !added.empty();
}

TEST(PinnedProcesses, SettleEvenlyWithEveryPinServedAsWorkersComeAndGo) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const bool is_single = seed % 2 == 0;
    const Pinning pinning{static_cast<uint32_t>(1 + random.Below(9)),
                          is_single ? Pinning::Kind::kSingle : Pinning::Kind::kStrict};
    PinnedProcesses pinned(pinning, seed);
    std::vector<Process> processes;
    std::set<uint64_t> workers;
    for (int step = 0; step < 20; ++step) {
      const uint64_t worker = 1 + random.Below(12);
      if (workers.insert(worker).second || workers.size() == 1) {
        pinned.Add(Info(worker));
      } else {
        workers.erase(worker);
        pinned.Remove(worker);
        std::erase_if(processes, [&](const Process& each) { return each.worker == worker; });
      }
      for (int round = 0; Place(pinned, processes); ++round) ASSERT_LT(round, 3) << seed;
      std::multiset<uint32_t> pins;
      std::vector<int64_t> loads;
      for (const Process& process : processes) pins.insert(PinIn(process.id));
      loads.reserve(workers.size());
      for (uint64_t id : workers)
        loads.push_back(std::ranges::count(processes, id, &Process::worker));
      for (uint32_t pin = 0; pin < pinning.count; ++pin) {
        EXPECT_TRUE(is_single ? pins.count(pin) == 1 : pins.contains(pin)) << seed;
      }
      EXPECT_LE(std::ranges::max(loads) - std::ranges::min(loads), 1) << seed;
      EXPECT_TRUE(is_single || std::ranges::min(loads) > 0) << seed;
    }
  }
}

TEST(PinnedProcesses, AnOnlyProcessThatHasServedMovesOnlyIfItMust) {
  PinnedProcesses pinned({2, Pinning::Kind::kSingle}, 0);
  std::vector<Process> processes;
  pinned.Add(Info(1));
  Place(pinned, processes);
  for (Process& process : processes) process.has_served = true;
  pinned.Add(Info(2));
  EXPECT_FALSE(Place(pinned, processes));
  for (Process& process : processes) process.is_unreachable = true;
  Place(pinned, processes);
  EXPECT_EQ(std::ranges::count(processes, 2, &Process::worker), 2);
}

}  // namespace
}  // namespace headrace::service
