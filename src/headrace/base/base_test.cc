#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <latch>
#include <map>
#include <set>

#include "headrace/base/buffer_pool.h"
#include "headrace/base/cancellation.h"
#include "headrace/base/host_limits.h"
#include "headrace/base/random.h"
#include "headrace/base/thread_pool.h"
#include "headrace/base/timer_queue.h"

namespace headrace {
namespace {

TEST(Permute, VisitsEveryIndexOnce) {
  for (uint64_t size : {1, 2, 3, 17, 64, 65, 1000, 4097}) {
    std::set<uint64_t> seen;
    for (uint64_t i = 0; i < size; ++i) seen.insert(Permute(i, size, MixKey(size, 1)));
    EXPECT_EQ(seen.size(), size);
    EXPECT_EQ(*seen.rbegin(), size - 1);
  }
}

TEST(Permute, DrawsEachOrderOfFourAboutEquallyOften) {
  std::map<std::array<uint64_t, 4>, int> counts;
  for (uint64_t seed = 0; seed < 24000; ++seed) {
    std::array<uint64_t, 4> order{};
    for (uint64_t i = 0; i < 4; ++i) order[i] = Permute(i, 4, MixKey(seed, 0));
    ++counts[order];
  }
  ASSERT_EQ(counts.size(), 24);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 130);
}

TEST(Permute, HandlesHugeSizes) {
  const uint64_t size = (uint64_t{1} << 62) + 5;
  EXPECT_LT(Permute(size - 1, size, 7), size);
}

TEST(Random, MatchesPublishedSplitMix64) { EXPECT_EQ(Random(0).Next(), 0xe220a8397b1dcdafULL); }

TEST(BufferPool, ReusesABlockOnlyAfterItsLastSliceIsGone) {
  BufferPool pool;
  Buffer slice = pool.Allocate(1 << 20)->Slice(0, 10);
  char* first = slice.data();
  const Buffer second = *pool.Allocate(1 << 20);
  EXPECT_NE(second.data(), first);
  slice = {};
  EXPECT_EQ(pool.Allocate((1 << 20) - 100)->data(), first);
}

TEST(BufferPool, BuffersAreAlignedAndOutliveThePool) {
  const Buffer buffer = *BufferPool().Allocate(100'001);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.data()) % Buffer::kAlignment, 0);
  buffer.data()[100'000] = 7;
  EXPECT_EQ(buffer.view().back(), 7);
}

TEST(BufferPool, ReportsAnImpossibleSize) {
  EXPECT_EQ(BufferPool().Allocate(SIZE_MAX).status().code(), StatusCode::kResourceExhausted);
}

TEST(ThreadPool, ParallelForUsesIdleThreads) {
  ThreadPool pool("test", 3);
  std::latch all_inside(3);
  const Status status = pool.ParallelFor(3, [&](size_t) {
    all_inside.arrive_and_wait();
    return Status();
  });
  EXPECT_TRUE(status.ok());
}

TEST(ThreadPool, ParallelForReturnsTheLowestError) {
  ThreadPool pool("test", 4);
  for (int round = 0; round < 100; ++round) {
    const Status status =
        pool.ParallelFor(100, [](size_t i) { return i >= 40 ? DataError(i) : Status(); });
    ASSERT_EQ(status.message(), "40");
  }
}

TEST(ThreadPool, EveryTaskMayRunALoop) {
  std::atomic<int> calls = 0;
  const auto count = [&](size_t) {
    ++calls;
    return Status();
  };
  {
    ThreadPool pool("test", 2);
    for (int i = 0; i < 20; ++i) pool.Post([&] { pool.ParallelFor(50, count).IgnoreError(); });
  }
  EXPECT_EQ(calls, 1000);
}

TEST(Cancellation, TheFirstReasonReachesThoseWhoStillListen) {
  const Cancellation cancellation;
  const Cancellation other;
  const auto passed = cancellation.PassTo(other);
  std::vector<Status> heard;
  const auto listen = [&] {
    return cancellation.OnCancel([&](const Status& reason) { heard.push_back(reason); });
  };
  listen().reset();
  const auto early = listen();
  cancellation.Cancel(InvalidArgument("first"));
  cancellation.Cancel(InvalidArgument("second"));
  const auto late = listen();
  EXPECT_EQ(heard, std::vector(2, InvalidArgument("first")));
  EXPECT_EQ(other.status(), InvalidArgument("first"));
}

TEST(TimerQueue, RunsCallbacksByTimeUnlessTheirGuardIsDestroyed) {
  std::string rung;
  std::latch set(1);
  std::latch last(1);
  TimerQueue timers;
  timers.After({}, [&] { set.wait(); });
  timers.After(std::chrono::hours(1), [&] { rung += "late "; });
  timers.AfterUnlessDropped({}, [&] { rung += "dropped "; }).reset();
  const auto guard = timers.AfterUnlessDropped({}, [&] { rung += "kept "; });
  timers.After(std::chrono::milliseconds(1), [&] { last.count_down(); });
  set.count_down();
  last.wait();
  timers.Stop();
  EXPECT_EQ(rung, "kept ");
}

using Files = std::map<std::string, std::string>;

template <typename Result>
Result AskWith(Result (*ask)(const std::string&), const Files& files) {
  const std::string root = absl::StrCat(testing::TempDir(), "cgroups-", Entropy());
  for (const auto& [name, content] : files) {
    const std::filesystem::path path = root + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << content << '\n';
  }
  const Result result = ask(root);
  std::filesystem::remove_all(root);
  return result;
}

std::optional<int64_t> QuotaWith(const Files& files) { return AskWith(CpuQuota, files); }

TEST(HostMemory, IsTheLeastOfTheMachineAndTheCgroupsAndCachedFilesAreFree) {
  const Files machine = {{"/proc/meminfo", "MemTotal: 64 kB\nMemAvailable: 32 kB\nSwapFree: 8 kB"}};
  EXPECT_EQ(AskWith(MemoryLimitBytes, machine), 64 << 10);
  EXPECT_EQ(AskWith(AvailableMemoryBytes, machine), 40 << 10);
  Files version_two = {{"/proc/self/cgroup", "0::/a/b"},
                       {"/sys/fs/cgroup/a/b/memory.max", "max"},
                       {"/sys/fs/cgroup/a/memory.max", "9000"},
                       {"/sys/fs/cgroup/a/memory.current", "8000"},
                       {"/sys/fs/cgroup/a/memory.stat", "active_file 200\ninactive_file 30"}};
  Files version_one = {{"/proc/self/cgroup", "4:memory:/docker/1f"},
                       {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "9000"},
                       {"/sys/fs/cgroup/memory/memory.usage_in_bytes", "8000"},
                       {"/sys/fs/cgroup/memory/memory.stat",
                        "active_file 1\ntotal_active_file 200\ntotal_inactive_file 30"}};
  for (Files* files : {&version_one, &version_two}) {
    files->insert(machine.begin(), machine.end());
    EXPECT_EQ(AskWith(MemoryLimitBytes, *files), 9000);
    EXPECT_EQ(AskWith(AvailableMemoryBytes, *files), 1230);
  }
}

TEST(CpuQuota, IsTheLeastOfTheProcessesCgroupsInEitherVersion) {
  EXPECT_EQ(QuotaWith({}), std::nullopt);
  EXPECT_EQ(QuotaWith({{"/proc/self/cgroup", "0::/"}, {"/sys/fs/cgroup/cpu.max", "150000 100000"}}),
            2);
  EXPECT_EQ(QuotaWith({{"/proc/self/cgroup", "0::/a/b/c"},
                       {"/sys/fs/cgroup/a/cpu.max", "300000 100000"},
                       {"/sys/fs/cgroup/a/b/cpu.max", "800000 100000"},
                       {"/sys/fs/cgroup/a/b/c/cpu.max", "max 100000"}}),
            3);
  const auto version_one = [](const char* quota) {
    return QuotaWith({{"/proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/1f\n0::/"},
                      {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota},
                      {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}});
  };
  EXPECT_EQ(version_one("400000"), 4);
  EXPECT_EQ(version_one("-1"), std::nullopt);
}

}  // namespace
}  // namespace headrace
