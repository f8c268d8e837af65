#include "headrace/service/dispatcher/dispatcher.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

namespace headrace::service {
namespace {

using std::chrono::seconds;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

class DispatcherTest : public testing::Test {
 protected:
  // What has come down one link.
  struct Heard {
    std::set<uint64_t> workers;
    std::vector<uint64_t> owners;
    std::vector<v1::Header> others;
    std::string closed;
  };

  void Restart(Dispatcher::Options options = {.worker_timeout = std::chrono::hours(1)}) {
    dispatcher.emplace(options);
    ASSERT_EQ(dispatcher->Recover(journal, now), Status());
    heard.clear();
  }
  void SetUp() override { Restart(); }

  void Hear(const Decision& decision) {
    journal.insert(journal.end(), decision.journal.begin(), decision.journal.end());
    for (const Effects* effects : {&decision.immediate, &decision.after_sync}) {
      for (const auto& [link, reason] : effects->close) At(link).closed = Message(reason);
      for (const auto& [link, packet] : effects->send) {
        const v1::Routes& routes = packet.header.routes();
        if (!packet.header.has_routes()) {
          if (!packet.header.has_welcome()) At(link).others.push_back(packet.header);
          continue;
        }
        for (const v1::WorkerInfo& info : routes.added()) At(link).workers.insert(info.id());
        for (uint64_t id : routes.removed()) At(link).workers.erase(id);
        At(link).owners.assign(routes.lane_owners().begin(), routes.lane_owners().end());
      }
    }
  }
  Heard& At(LinkId link) { return heard[static_cast<uint64_t>(link)]; }

  // Each event is followed by a tick.
  Heard& Say(uint64_t link, const std::string& text) {
    v1::Header header;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &header)) << text;
    Hear(dispatcher->OnPacket(LinkId{link}, header, now));
    Wait({});
    return heard[link];
  }
  void Drop(uint64_t link) {
    Hear(dispatcher->OnClosed(LinkId{link}, now));
    Wait({});
  }
  void Wait(Duration time) { Hear(dispatcher->OnTick(now += time)); }

  // A worker's link has the number of its id.
  Heard& Join(uint64_t id, const std::string& more = "runs_python: true") {
    return Say(id, absl::StrCat("join { id: ", id, " address: 'worker:1' ", more, " }"));
  }
  Heard& Attach(uint64_t link, const std::string& more, uint32_t world_size = 1) {
    return Say(link, absl::StrCat("attach { world_size: ", world_size, " ", more, " }"));
  }
  // A consumer's link has its number too, unless it rejoins.
  Heard& AddConsumer(uint64_t link, const std::string& more = "", std::optional<int> rank = {}) {
    const std::string consumer =
        more.starts_with("consumer") ? "" : absl::StrCat("consumer: ", link);
    return Attach(link,
                  absl::StrCat("rank: ", rank.value_or(0), " consumer_info { splits: 100 ",
                               consumer, " ", more, " }"),
                  rank ? 2 : 1);
  }
  // The first of the three splits that it gets.
  uint64_t Claim(uint64_t link, uint64_t serial) {
    const Heard& reply = Say(link, absl::StrCat("claim { serial: ", serial, " asks { need: 3 } }"));
    return reply.others.back().grant().ranges(0).first();
  }

  std::optional<Dispatcher> dispatcher;
  Records journal;
  std::map<uint64_t, Heard> heard;
  TimePoint now;
};

TEST_F(DispatcherTest, ANewWorkerTakesItsShareAndNoOtherLaneMoves) {
  EXPECT_THAT(Attach(100, "lanes: 6").owners, ElementsAre(0, 0, 0, 0, 0, 0));
  Join(1);
  Join(2);
  const std::vector<uint64_t> two = heard[100].owners;
  Join(3);
  EXPECT_THAT(heard[100].owners, UnorderedElementsAre(1, 1, 2, 2, 3, 3));
  for (int lane = 0; lane < 6; ++lane) {
    EXPECT_THAT(heard[100].owners[lane], testing::AnyOf(two[lane], 3));
  }
}

TEST_F(DispatcherTest, SmallJobsSpreadOverThePool) {
  Join(1);
  Join(2);
  EXPECT_THAT(Attach(100, "job_id: 'a' lanes: 1").owners, ElementsAre(1));
  EXPECT_THAT(Attach(101, "job_id: 'b' lanes: 1").owners, ElementsAre(2));
  EXPECT_THAT(Attach(102, "job_id: 'a' lanes: 1").owners, ElementsAre(1));
  Drop(101);
  EXPECT_THAT(Attach(103, "job_id: 'c' lanes: 1").owners, ElementsAre(2));
}

TEST_F(DispatcherTest, ASilentWorkerLosesItsLanes) {
  Restart({.worker_timeout = seconds(10)});
  Join(1);
  Join(2);
  Attach(100, "lanes: 2");
  Wait(seconds(5));
  Say(2, "heartbeat {}");
  Say(100, "heartbeat {}");
  Wait(seconds(5));
  EXPECT_THAT(heard[1].closed, IsEmpty());
  Wait(seconds(1));
  EXPECT_THAT(heard[1].closed, HasSubstr("silent for 10 s"));
  EXPECT_THAT(heard[100].workers, ElementsAre(2));
  EXPECT_THAT(heard[100].owners, ElementsAre(2, 2));
}

TEST_F(DispatcherTest, ASlowWorkerLosesLanesAndIsTriedAgainLater) {
  Join(1);
  Join(2);
  Attach(100, "lanes: 4");
  EXPECT_THAT(Say(100, "straggler { worker: 1 factor: 3 }").owners,
              UnorderedElementsAre(1, 2, 2, 2));
  EXPECT_THAT(Say(100, "straggler { worker: 1 factor: 9 }").owners, ElementsAre(2, 2, 2, 2));
  Wait(seconds(60));
  EXPECT_THAT(heard[100].owners, UnorderedElementsAre(1, 1, 2, 2));
}

TEST_F(DispatcherTest, PythonJobsAvoidNativeWorkers) {
  Join(1, "");
  EXPECT_THAT(Attach(100, "lanes: 1 needs_python: true").owners, ElementsAre(0));
  EXPECT_THAT(heard[100].workers, IsEmpty());
}

TEST_F(DispatcherTest, TargetsTagsAndTheModeDecideWhoReadsFromWhom) {
  for (const v1::DeploymentMode mode : {v1::HYBRID, v1::COLOCATED}) {
    Restart({.mode = mode});
    Join(1, "host_id: 'a' tags: 'COLOCATED'");
    Join(2, "host_id: 'b' tags: 'COLOCATED'");
    Join(3, "host_id: 'c' tags: 'SSD'");
    Join(4, "host_id: 'c' tags: 'PRIVATE'");
    EXPECT_EQ(Attach(100, "host_id: 'a'").workers,
              (mode == v1::HYBRID ? std::set<uint64_t>{1, 3} : std::set<uint64_t>{1}));
    EXPECT_THAT(Attach(101, "host_id: 'a' target: ANY").workers, ElementsAre(1, 2, 3));
    EXPECT_THAT(Attach(102, "host_id: 'c' target: LOCAL").workers, ElementsAre(3, 4));
  }
  Restart({.mode = v1::REMOTE});
  EXPECT_THAT(Join(1, "tags: 'COLOCATED'").closed, HasSubstr("--deployment-mode remote"));
  EXPECT_THAT(Attach(100, "target: LOCAL").closed, HasSubstr("target_workers"));
  EXPECT_THAT(Attach(101, "brings_workers: true").closed, HasSubstr("workers="));
}

TEST_F(DispatcherTest, LanesGoToWorkersThatAllRanksMayUse) {
  Join(1, "host_id: 'a' tags: 'COLOCATED'");
  Join(2, "host_id: 'c'");
  EXPECT_THAT(Attach(100, "lanes: 2 host_id: 'a'").owners, UnorderedElementsAre(1, 2));
  EXPECT_THAT(Attach(101, "lanes: 2 host_id: 'b'").workers, ElementsAre(2));
  EXPECT_THAT(heard[100].owners, ElementsAre(2, 2));
  Drop(2);
  EXPECT_THAT(heard[100].owners, ElementsAre(0, 0));
  EXPECT_THAT(heard[100].workers, ElementsAre(1));
}

TEST_F(DispatcherTest, ManyRanksEachGetAPartOfALargePoolAndTogetherAllOfIt) {
  for (uint64_t i = 1; i <= 200; ++i) Join(Scramble(i), "host_id: 'far'");
  std::set<uint64_t> used;
  for (uint32_t rank = 0; rank < 100; ++rank) {
    const std::set<uint64_t>& own = Attach(1 + rank, absl::StrCat("rank: ", rank), 100).workers;
    EXPECT_EQ(own.size(), 32);
    used.insert(own.begin(), own.end());
  }
  EXPECT_EQ(used.size(), 200);
}

TEST_F(DispatcherTest, CoordinatedRanksLearnWhoIsGoneButNotOfABriefBreak) {
  for (uint32_t rank = 0; rank < 3; ++rank) {
    Attach(100 + rank, absl::StrCat("coordinated {} rank: ", rank), 3);
  }
  Drop(101);
  Attach(103, "coordinated {} rank: 1", 3);
  Wait(seconds(1));
  EXPECT_THAT(heard[100].others, IsEmpty());
  Drop(103);
  Wait(seconds(1));
  EXPECT_EQ(heard[100].others.at(0).absence().rank(), 1);
  Attach(104, "coordinated {} rank: 1", 3);
  EXPECT_TRUE(heard[100].others.at(1).absence().back());
  Say(102, "leave { step: 7 }");
  EXPECT_EQ(heard[100].others.at(2).absence().leave().step(), 7);
  // A rank's next loader hears nothing of the others' old ones.
  Attach(105, "coordinated {} rank: 2", 3);
  EXPECT_TRUE(heard[100].others.at(3).absence().back());
  Say(100, "leave { step: 6 }");
  EXPECT_THAT(heard[105].others, IsEmpty());
}

TEST_F(DispatcherTest, ARankThatMissedTheAnswerToItsLeaveIsNotBack) {
  Attach(100, "coordinated { reader: 7 } rank: 0", 2);
  Attach(101, "coordinated { reader: 8 } rank: 1", 2);
  EXPECT_THAT(Say(100, "heartbeat { report {} last: true }").others, IsEmpty());
  EXPECT_THAT(Say(100, "leave { step: 3 }").closed, HasSubstr("has left"));
  EXPECT_THAT(Attach(102, "coordinated { reader: 7 } rank: 0", 2).closed, HasSubstr("has left"));
  ASSERT_EQ(heard[101].others.size(), 1);
  EXPECT_EQ(heard[101].others[0].absence().leave().step(), 3);
  EXPECT_THAT(Attach(103, "coordinated { reader: 9 } rank: 0", 2).closed, IsEmpty());
  EXPECT_TRUE(heard[101].others.at(1).absence().back());
}

TEST_F(DispatcherTest, AClaimThatIsRepeatedGetsTheSameSplitsAlsoAfterARestart) {
  AddConsumer(100);
  AddConsumer(101);
  EXPECT_EQ(Claim(100, 1), 0);
  EXPECT_EQ(Claim(101, 1), 3);
  for (const bool compacted : {false, true}) {
    if (compacted) journal = dispatcher->Snapshot();
    Restart();
    AddConsumer(102, "consumer: 100 rejoins: true");
    EXPECT_EQ(Claim(102, 1), 0);
  }
  EXPECT_EQ(Claim(102, 2), 6);
}

TEST_F(DispatcherTest, ADeadConsumersLanesGoOnFromItsLastAck) {
  AddConsumer(100);
  AddConsumer(101);
  Say(100, "claim { serial: 1 asks { need: 3 lane: 7 } asks { need: 2 lane: 8 } }");
  Say(100,
      "claim { serial: 2 asks { need: 4 lane: 7 } ack { taken: 9 limit: 13 "
      "lanes { id: 7 index: 5 position { words: 42 } } lanes { id: 8 done: true } } }");
  journal = dispatcher->Snapshot();
  Restart();
  AddConsumer(102, "consumer: 101 rejoins: true");
  EXPECT_EQ(Say(102, "claim { serial: 1 awaits_end: true }").others.size(), 1);
  Wait(seconds(1));
  EXPECT_EQ(heard[102].others.back().grant().others_taken(), 9);
  Wait(seconds(2));
  const std::vector<v1::Header> told = Say(102, "claim { serial: 2 awaits_end: true }").others;
  EXPECT_EQ(told.end()[-2].absence().repeated(), 4);
  EXPECT_EQ(told.back().grant().unfinished().ShortDebugString(),
            "splits { firsts: 0 firsts: 5 counts: 3 counts: 4 } index: 5 position { words: 42 }");
  EXPECT_EQ(AddConsumer(103, "consumer: 100 rejoins: true").others.back().admitted().revocations(),
            1);
}

TEST_F(DispatcherTest, ARankThatComesAgainStartsANewAttemptAndFencesTheOthers) {
  AddConsumer(100, "", 0);
  AddConsumer(101, "", 1);
  Claim(100, 1);
  AddConsumer(102, "", 1);
  AddConsumer(103, "", 0);
  EXPECT_THAT(heard[100].closed, HasSubstr("fenced"));
  EXPECT_THAT(heard[102].closed, IsEmpty());
  EXPECT_EQ(Claim(103, 1), 0);
  Restart();
  EXPECT_THAT(AddConsumer(104, "consumer: 101 rejoins: true", 1).closed, HasSubstr("fenced"));
}

TEST_F(DispatcherTest, OneWhoseLeavingWasCutOffLearnsOfItOnlyOnceThatIsSynced) {
  AddConsumer(100);
  AddConsumer(101);
  Say(101, "leave {}");
  v1::Header rejoins;
  rejoins.mutable_attach()->set_world_size(1);
  rejoins.mutable_attach()->mutable_consumer_info()->set_consumer(101);
  rejoins.mutable_attach()->mutable_consumer_info()->set_rejoins(true);
  const Decision decision = dispatcher->OnPacket(LinkId{102}, rejoins, now);
  EXPECT_EQ(decision.immediate.close.size() + decision.immediate.send.size(), 0);
  EXPECT_EQ(decision.after_sync.close.size(), 1);
}

TEST_F(DispatcherTest, ANewcomerWaitsToSeeWhetherTheOthersAreDeadOrOnlyAway) {
  AddConsumer(100);
  Claim(100, 1);
  Restart();
  EXPECT_THAT(AddConsumer(101).others, IsEmpty());
  AddConsumer(102, "consumer: 100 rejoins: true");
  EXPECT_EQ(Claim(101, 1), 3);
  Restart();
  AddConsumer(103);
  Wait(seconds(3));
  EXPECT_EQ(Claim(103, 1), 0);
}

TEST_F(DispatcherTest, AnAbandonedJobIsCollected) {
  AddConsumer(100);
  Drop(100);
  Wait(kDefaultJobTimeout - seconds(1));
  EXPECT_THAT(dispatcher->Snapshot(), testing::Not(IsEmpty()));
  Wait(seconds(1));
  Restart();
  EXPECT_THAT(dispatcher->Snapshot(), IsEmpty());
  EXPECT_THAT(AddConsumer(101, "consumer: 100 rejoins: true").closed, HasSubstr("--job-timeout"));
}

TEST_F(DispatcherTest, ClosesLinksThatBreakTheProtocol) {
  EXPECT_NE(Say(9, "").closed, "");
  EXPECT_NE(Attach(100, "lanes: 1000000").closed, "");
  EXPECT_EQ(Attach(101, "lanes: 2").closed, "");
  EXPECT_NE(Attach(102, "lanes: 3").closed, "");
  EXPECT_NE(Attach(101, "job_id: 'other'").closed, "");
  EXPECT_NE(Attach(103, "", 0).closed, "");
  EXPECT_EQ(Attach(104, "").closed, "");
  EXPECT_NE(Say(104, "claim {}").closed, "");
  EXPECT_NE(Join(1, "tags: 'two\\nlines'").closed, "");
}

}  // namespace
}  // namespace headrace::service
