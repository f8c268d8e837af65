#include "headrace/service/reader/peer_router.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "headrace/base/random.h"

namespace headrace::service {
namespace {

using std::chrono::seconds;

PeerLoader LoaderOfProcess(uint32_t process) {
  return {.id = Scramble(process + 1) >> 2, .process = process, .workers = 2, .key = "job"};
}

// One rank's router, whose links become ready unless their process is in `silent`.
struct RoutedRank {
  RoutedRank(uint32_t process, uint32_t processes, uint32_t lanes)
      : router({LoaderOfProcess(process), processes}, lanes) {
    for (uint32_t each = 0; each < processes; ++each) {
      for (uint32_t i = 0; i < 2; ++i) process_of[LoaderOfProcess(each).Worker(i)] = each;
    }
  }

  void Meet(const std::vector<uint32_t>& processes) {
    std::vector<PeerLoader> loaders;
    std::ranges::transform(processes, std::back_inserter(loaders), LoaderOfProcess);
    router.SetPeers(loaders, {});
  }

  // The process that has each lane after that time, or -1.
  std::vector<int> After(Duration time) {
    const auto is_ready = [&](WorkerId id) { return !silent.contains(process_of.at(id)); };
    for (const TimePoint end = now + time; now <= end; now += std::chrono::milliseconds(50)) {
      if (auto changed = router.Advance(now, is_ready)) routes = *std::move(changed);
    }
    std::vector<int> owners;
    owners.reserve(routes.owners.size());
    for (WorkerId id : routes.owners) owners.push_back(id == WorkerId::kNone ? -1 : process_of[id]);
    return owners;
  }

  PeerRouter router;
  PeerRouter::Routes routes;
  std::map<WorkerId, uint32_t> process_of;
  std::set<uint32_t> silent;
  TimePoint now = TimePoint(std::chrono::hours(1));
};

std::vector<uint32_t> EveryNthProcess(uint32_t step, uint32_t processes) {
  std::vector<uint32_t> chosen;
  for (uint32_t process = 0; process < processes; process += step) chosen.push_back(process);
  return chosen;
}

TEST(PeerRouter, BeginsItsOwnLanesAndAwaitsTheOthersForAWhile) {
  RoutedRank rank(1, 3, 6);
  EXPECT_THAT(rank.After(seconds(1)), testing::ElementsAre(-1, 1, -1, -1, 1, -1));
  rank.Meet({0});
  EXPECT_THAT(rank.After(seconds(1)), testing::ElementsAre(0, 1, -1, 0, 1, -1));
  EXPECT_THAT(rank.After(seconds(2)), testing::UnorderedElementsAre(0, 0, 0, 1, 1, 1));
  rank.Meet({0, 2});
  EXPECT_THAT(rank.After({}), testing::ElementsAre(0, 1, 2, 0, 1, 2));
}

TEST(PeerRouter, IsAloneOnceItAwaitsNobodyAndCanUseNobody) {
  RoutedRank rank(0, 2, 2);
  rank.After(seconds(1));
  EXPECT_TRUE(rank.routes.has_peers);
  rank.After(seconds(3));
  EXPECT_FALSE(rank.routes.has_peers);
  rank.Meet({1});
  rank.After({});
  EXPECT_TRUE(rank.routes.has_peers);
  rank.router.OnLost(rank.routes.owners[1], Unavailable("it has gone"), rank.now);
  rank.After({});
  EXPECT_FALSE(rank.routes.has_peers);
}

TEST(PeerRouter, RanksOnSomeProcessesChooseAlikeAndEvenly) {
  const std::vector<uint32_t> present = EveryNthProcess(8, 64);
  std::set<std::vector<int>> choices;
  for (uint32_t process : present) {
    RoutedRank rank(process, 64, 256);
    rank.Meet(present);
    const std::vector<int> owners = rank.After(seconds(5));
    EXPECT_EQ(std::ranges::count(owners, process), 32);
    choices.insert(owners);
  }
  EXPECT_EQ(choices.size(), 1);
}

TEST(PeerRouter, ConnectsOnlyToWorkersThatHaveLanes) {
  RoutedRank rank(1, 512, 4);
  rank.Meet(EveryNthProcess(1, 512));
  EXPECT_THAT(rank.After(seconds(10)), testing::ElementsAre(0, 128, 256, 384));
  EXPECT_EQ(rank.routes.workers.size(), 4);
  EXPECT_EQ(rank.router.stats().peers, 511);
}

TEST(PeerRouter, GivesAFailedPeerLanesOnlyOnceItIsReady) {
  RoutedRank rank(0, 2, 2);
  rank.Meet({1});
  EXPECT_THAT(rank.After(seconds(5)), testing::ElementsAre(0, 1));
  rank.silent = {1};
  rank.router.OnLost(rank.routes.owners[1], Unavailable("it was silent"), rank.now);
  for (int i = 0; i < 100; ++i) ASSERT_THAT(rank.After(seconds(1)), testing::ElementsAre(0, 0));
  EXPECT_EQ(rank.router.stats().failure, "the workers of rank 1 cannot be used: it was silent");
  rank.silent = {};
  EXPECT_THAT(rank.After(seconds(1)), testing::ElementsAre(0, 1));
  EXPECT_EQ(rank.router.stats().failure, "");
}

TEST(PeerRouter, DoesNotTryHundredsOfSilentPeersInTurn) {
  RoutedRank rank(1, 512, 4);
  rank.Meet(EveryNthProcess(1, 512));
  for (uint32_t process = 0; process < 512; ++process) rank.silent.insert(process);
  rank.silent.erase(1);
  EXPECT_THAT(rank.After(2 * rank.router.timeout() + seconds(1)), testing::Each(1));
}

TEST(PeerRouter, AfterNewCodeAwaitsOnlyThePeersThatItHad) {
  RoutedRank rank(0, 3, 3);
  rank.Meet({1});
  rank.After(seconds(5));
  rank.router.Rekey("new job");
  EXPECT_THAT(rank.After(seconds(1)), testing::ElementsAre(0, -1, 0));
  EXPECT_TRUE(rank.routes.workers.empty());
}

}  // namespace
}  // namespace headrace::service
