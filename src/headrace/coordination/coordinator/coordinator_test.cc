// Short stories on fake time. A task's link and incarnation have one number.
#include "headrace/coordination/coordinator/coordinator.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

namespace headrace::coordination {
namespace {

using std::chrono::seconds;
using testing::HasSubstr;
using testing::IsEmpty;

class CoordinatorTest : public testing::Test {
 protected:
  void SetUp() override { Restart(); }

  void Restart() {
    const Records records = coordinator ? coordinator->Snapshot() : Records();
    coordinator.emplace(Options{.tasks = TaskList::FromCounts({"worker=2"}).value(),
                                .heartbeat_timeout = seconds(1000),
                                .store_bytes_max = 1000},
                        ++last_id);
    ASSERT_EQ(coordinator->Recover(records, now), Status());
  }

  void Hear(const Effects& effects) {
    for (const auto& [link, reply] : effects.send) {
      (reply.waiting().empty() ? replies : notes)[reply.id()] = reply;
    }
    log.insert(log.end(), effects.log.begin(), effects.log.end());
  }
  uint64_t Send(uint64_t link, const std::string& text, uint64_t id = 0) {
    v1::Request request;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &request)) << text;
    request.set_id(id == 0 ? ++last_id : id);
    Hear(coordinator->OnRequest(LinkId{link}, request, now));
    return request.id();
  }
  uint64_t Join(uint64_t link, int task, const std::string& more = "") {
    return Send(link, absl::StrCat("join { incarnation: ", link, " task { job: 'worker' index: ",
                                   task, " } host: 'h", link, "' devices {} ", more, " }"));
  }
  void Wait(Duration time) { Hear(coordinator->OnTick(now += time)); }
  void Kill(uint64_t link) {
    Hear(coordinator->OnClosed(LinkId{link}, now));
    Wait(seconds(2));
  }
  // "waits", "ok", or the error.
  std::string Fate(uint64_t id) {
    if (!replies.contains(id)) return "waits";
    return replies[id].has_failure() ? replies[id].failure().message() : "ok";
  }
  bool HasKey(uint64_t link) {
    return replies[Send(link, "key { kind: TRY_GET key: 'k' }")].has_value();
  }

  std::optional<Coordinator> coordinator;
  std::map<uint64_t, v1::Reply> replies;
  std::map<uint64_t, v1::Reply> notes;
  std::vector<std::string> log;
  uint64_t last_id = 0;
  TimePoint now;
};

TEST_F(CoordinatorTest, ALongWaitIsLoggedAndItsTimeoutNamesTheMissing) {
  Join(10, 0);
  Join(11, 1);
  Send(11, "heartbeat { step: 7 }");
  const uint64_t barrier = Send(10, "timeout_ms: 60000 barrier { name: 'b' counter: 0 }");
  Wait(seconds(6));
  const std::string missing = "missing: /job:worker/task:1 (on h11, last heard ";
  EXPECT_EQ(log.back(), "waiting for barrier 'b' (6 s so far); " + missing + "6 s ago, at step 7)");
  EXPECT_EQ(notes[barrier].waiting(), log.back());
  log.clear();
  Wait(seconds(1));
  EXPECT_THAT(log, IsEmpty());
  Wait(seconds(53));
  EXPECT_EQ(Fate(barrier), "barrier 'b' timed out after 60 s; " + missing + "60 s ago, at step 7)");
  Restart();
  Join(11, 1, "again: true");
  EXPECT_EQ(Fate(Send(11, "barrier { name: 'b' counter: 0 }")), Fate(barrier));
  EXPECT_EQ(Fate(Send(11, "barrier { name: 'b' counter: 1 }")), "waits");
}

TEST_F(CoordinatorTest, ATaskOfTheNextRunWaitsUntilThisOneHasEnded) {
  Join(10, 0);
  Join(11, 1);
  Send(10, "key { kind: SET key: 'k' }");
  Send(10, "leave {}");
  const uint64_t next = Join(12, 0);
  Wait(seconds(1));
  EXPECT_EQ(Fate(next), "waits");
  EXPECT_TRUE(HasKey(11));
  Send(11, "leave {}");
  Wait(kTick);
  EXPECT_EQ(Fate(next), "ok");
  EXPECT_FALSE(HasKey(12));
}

TEST_F(CoordinatorTest, ASuccessorThatComesBeforeTheDeathIsKnownStartsANewRun) {
  Join(10, 0);
  Join(11, 1);
  const uint64_t next = Join(12, 0);
  Kill(10);
  EXPECT_EQ(Fate(next), "ok");
  EXPECT_TRUE(replies[0].dismissed());
  EXPECT_THAT(Fate(Join(11, 1, "again: true")), HasSubstr("stale incarnation"));
}

TEST_F(CoordinatorTest, ANewcomerSeesTheKeysOnlyOnceTheirHoldersHaveAnswered) {
  Join(10, 0);
  Send(10, "key { kind: SET key: 'k' }");
  Wait(kTick);
  const uint64_t newcomer = Join(11, 1);
  Wait(seconds(6));
  EXPECT_THAT(notes[newcomer].waiting(), HasSubstr("missing: /job:worker/task:0"));
  EXPECT_EQ(Fate(newcomer), "waits");
  Send(10, "heartbeat {}");
  Wait(kTick);
  EXPECT_EQ(Fate(newcomer), "ok");
  EXPECT_TRUE(HasKey(11));
}

TEST_F(CoordinatorTest, AnAttemptThatHasDiedUnnoticedLeavesNoKeysToTheNext) {
  uint64_t link = 10;
  for (const std::string kind : {"", "recoverable: true"}) {
    coordinator.reset();
    Restart();
    const uint64_t old = ++link;
    Join(old, 0, kind);
    Send(old, "key { kind: SET key: 'k' }");
    Wait(kTick);
    const uint64_t next = Join(++link, 1, kind);
    Kill(old);
    EXPECT_EQ(Fate(next), "ok");
    EXPECT_FALSE(HasKey(link));
  }
}

TEST_F(CoordinatorTest, ARecoverableTaskDoesNotRejoinOthersThatHaveDiedWithIt) {
  Join(10, 0, "recoverable: true");
  Join(11, 1, "recoverable: true");
  Send(10, "key { kind: SET key: 'k' }");
  Kill(10);
  const uint64_t next = Join(12, 0, "recoverable: true");
  Wait(seconds(1001));
  EXPECT_EQ(Fate(next), "ok");
  EXPECT_FALSE(HasKey(12));
}

TEST_F(CoordinatorTest, AGuestSeesTheKeysOnlyIfAnotherIsAlive) {
  const auto visit = [&](uint64_t link) {
    Wait(kTick);
    return Send(link, absl::StrCat("join { incarnation: ", link, " space: 's' }"));
  };
  visit(10);
  Send(10, "key { kind: SET key: 'k' }");
  visit(11);
  Send(10, "heartbeat {}");
  Wait(kTick);
  EXPECT_TRUE(HasKey(11));
  Kill(10);
  const uint64_t next = visit(12);
  EXPECT_EQ(Fate(next), "waits");
  Kill(11);
  EXPECT_EQ(Fate(next), "ok");
  EXPECT_FALSE(HasKey(12));
}

TEST_F(CoordinatorTest, AFailureAfterLeavingFailsOnlyThatRun) {
  const std::string exit = "again: true exit { message: 'status 1' }";
  Join(10, 0);
  Join(11, 1);
  Send(10, "leave {}");
  Join(10, 0, exit);
  EXPECT_THAT(Fate(Send(11, "key { kind: SET }")), HasSubstr("status 1"));
  Join(12, 0);
  Send(12, "leave {}");
  Join(13, 1);
  Join(10, 0, exit);
  EXPECT_EQ(Fate(Send(13, "key { kind: SET }")), "ok");
}

TEST_F(CoordinatorTest, ASuccessorIsToldThatItWaitsForItsPredecessorAlone) {
  Join(10, 0, "recoverable: true");
  Join(11, 1);
  Restart();
  Join(11, 1, "again: true");
  const uint64_t next = Join(12, 0, "recoverable: true");
  Wait(seconds(6));
  EXPECT_EQ(notes[next].waiting(),
            "waiting for the process that holds /job:worker/task:0 to be found dead (6 s so far); "
            "missing: /job:worker/task:0 (on h10, last heard 6 s ago)");
}

TEST_F(CoordinatorTest, ADeathAtStartUpFreesThePlaceAndFailsNobody) {
  Join(10, 0, "will_wait: true");
  Kill(10);
  Join(11, 1, "will_wait: true");
  const uint64_t wait = Send(11, "wait_for_all {}");
  EXPECT_EQ(Fate(wait), "waits");
  Join(12, 0, "will_wait: true");
  EXPECT_EQ(Fate(wait), "ok");
}

TEST_F(CoordinatorTest, ARefusalLeavesTheStoredStateAsItWas) {
  Join(10, 0);
  Join(11, 1);
  const uint64_t open = Send(10, "barrier { name: 'b' }");
  const Records before = coordinator->Snapshot();
  const uint64_t duplicate = Join(12, 0);
  Send(10, "heartbeat {}");
  Wait(kTick);
  EXPECT_THAT(Fate(duplicate),
              HasSubstr("another process has joined as /job:worker/task:0 (on h10"));
  EXPECT_THAT(Fate(Join(13, 2)),
              HasSubstr("not among the coordinator's --tasks, which are worker 0-1"));
  EXPECT_THAT(Fate(Join(14, 1, "again: true")), HasSubstr("stale incarnation"));
  EXPECT_THAT(Fate(Send(11, "barrier { name: 'b' members { job: 'worker' index: 1 } }")),
              HasSubstr("is for worker 0-1, but /job:worker/task:1 gave worker 1"));
  EXPECT_THAT(Fate(Send(11, "barrier { name: 'b' counter: 3 }")), HasSubstr("at instance 3"));
  EXPECT_THAT(Fate(Send(15, "key { kind: SET }")), HasSubstr("has not joined"));
  EXPECT_THAT(Fate(Send(1, "key { kind: SET value: '" + std::string(2000, 'x') + "' }")),
              HasSubstr("--memory"));
  EXPECT_THAT(Fate(Send(1, "caller { task { job: 'worker' } } leave {}")), HasSubstr("stale"));
  EXPECT_EQ(coordinator->Snapshot(), before);
  Send(11, "barrier { name: 'b' }");
  EXPECT_EQ(Fate(open), "ok");
}

TEST_F(CoordinatorTest, ARepeatedAddCountsOnceAlsoAfterARestart) {
  Join(10, 0);
  const uint64_t add = Send(10, "key { kind: ADD amount: 5 }");
  Restart();
  Join(10, 0, "again: true");
  EXPECT_EQ(replies[Send(10, "key { kind: ADD amount: 5 }", add)].number(), 5);
  EXPECT_EQ(replies[Send(10, "key { kind: ADD amount: 5 }")].number(), 10);
}

TEST_F(CoordinatorTest, OnlyTheTaskThatIsFurthestBehindIsCalledStuck) {
  Join(10, 0, "stall_timeout_ms: 10000");
  Join(11, 1, "stall_timeout_ms: 10000");
  Wait(seconds(100));
  Send(10, "heartbeat { step: 8 }");
  Wait(seconds(1));
  Send(11, "heartbeat { step: 7 }");
  Wait(seconds(9));
  EXPECT_EQ(Fate(0), "waits");
  Wait(kTick);
  EXPECT_THAT(Fate(0),
              testing::MatchesRegex(
                  "no progress for 10 s; alive but stuck: /job:worker/task:1 [^/]*step 7."));
}

TEST_F(CoordinatorTest, OneStallCostsOnlyTheRecoverableCulpritItsPlace) {
  for (int task = 0; task < 2; ++task) {
    Join(10 + task, task, "stall_timeout_ms: 10000 recoverable: true");
    Send(10 + task, absl::StrCat("heartbeat { step: ", task, " }"));
  }
  Wait(seconds(11));
  Wait(seconds(1));
  EXPECT_THAT(Fate(Send(10, "key { kind: SET }")), HasSubstr("dismissed"));
  EXPECT_EQ(Fate(Send(11, "key { kind: SET }")), "ok");
}

TEST_F(CoordinatorTest, AnyTaskMayCancelABarrierOfSomeBeforeOrAfterItsFirstUse) {
  Join(10, 0);
  Join(11, 1);
  const auto meet = [&](int counter) {
    return Fate(
        Send(10, absl::StrCat("barrier { members { job: 'worker' } counter: ", counter, " }")));
  };
  for (int counter : {0, 2}) {
    EXPECT_EQ(Fate(Send(11, "barrier { cancel: true counter: 0 }")), "ok");
    EXPECT_THAT(meet(counter), HasSubstr("cancelled by /job:worker/task:1"));
    EXPECT_EQ(meet(counter + 1), "ok");
  }
}

TEST_F(CoordinatorTest, AnArrivalGoesWithItsConnection) {
  Join(10, 0);
  Join(11, 1);
  Send(11, "barrier {}");
  Hear(coordinator->OnClosed(LinkId{11}, now));
  EXPECT_EQ(Fate(Send(10, "barrier {}")), "waits");
}

TEST_F(CoordinatorTest, NoSequenceOfRequestsBreaksIt) {
  constexpr std::array kRequests = {"leave {}",
                                    "report {}",
                                    "heartbeat { step: 1 }",
                                    "wait_for_all {}",
                                    "watch { version: 3 }",
                                    "preempt: 9",
                                    "vote { notice: 1 }",
                                    "await_failure {}",
                                    "connection_lost {}",
                                    "",
                                    "key {}",
                                    "key { kind: SET }",
                                    "key { kind: DELETE }",
                                    "key { kind: POP }",
                                    "key { kind: ADD amount: 1 }",
                                    "barrier {}",
                                    "barrier { kind: ALIVE }",
                                    "barrier { kind: SHUTDOWN }",
                                    "barrier { cancel: true }",
                                    "barrier { counter: 0 members { job: 'worker' } }"};
  Random random(1);
  for (int i = 0; i < 100'000; ++i) {
    const uint64_t link = 1 + random.Below(4);
    const std::string task = absl::StrCat("task { job: 'worker' index: ", random.Below(2), " }");
    const uint64_t event = random.Below(100);
    if (event < 20) {
      Send(link, absl::StrCat("join { incarnation: ", 1 + random.Below(50), " ",
                              event < 2 ? "space: ''" : task, " recoverable: ", random.Below(2),
                              " will_wait: ", random.Below(2), " stall_timeout_ms: 3000 }"));
    } else if (event < 30) {
      Wait(seconds(1));
    } else if (event < 33 && link > 1) {
      Hear(coordinator->OnClosed(LinkId{link}, now));
    } else if (event < 36) {
      Send(link, absl::StrCat("withdraw: ", last_id - random.Below(4)));
    } else if (event == 36) {
      const Records before = coordinator->Snapshot();
      Restart();
      ASSERT_EQ(coordinator->Snapshot(), before);
    } else {
      Send(link, absl::StrCat("timeout_ms: ", random.Below(3) * 1000, " caller { ",
                              event % 4 == 0 ? "" : task, " } ",
                              kRequests[random.Below(kRequests.size())]));
    }
  }
  EXPECT_GT(std::ranges::count(log, "a new run begins"), 100);
}

}  // namespace
}  // namespace headrace::coordination
