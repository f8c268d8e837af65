#include "headrace/compat/tf_data/gateway/gateway.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace headrace::compat::tf_data {
namespace {

using namespace std::chrono_literals;
using service::WorkerId;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;
using LaneUpdate = gateway::Report::LaneUpdate;
using Heartbeat = stock_data::HeartbeatResponse;

constexpr WorkerId kA{1};
constexpr WorkerId kB{2};

// A gateway with the dataset "d" of two lanes, and the assignments that its workers hold.
class GatewayTest : public testing::Test {
 protected:
  GatewayTest() {
    Restart();
    EXPECT_TRUE(gateway->catalog().Replace(Range("d"), now).ok());
  }

  static Dataset Range(const std::string& name) {
    gateway::Dataset record;
    record.set_name("unnamed");
    v1::Pipeline& pipeline = *record.mutable_job()->mutable_pipeline();
    pipeline.mutable_source()->mutable_range()->set_step(1);
    pipeline.mutable_source()->set_length(100);
    pipeline.add_stages()->mutable_repeat();
    Dataset dataset = Dataset::Publish(record, {}).value();
    dataset.record.set_name(name);
    dataset.record.set_pinned(!name.empty());
    return dataset;
  }

  void Restart() {
    gateway.reset();
    pool = {};
    gateway.emplace(GatewayOptions{.lanes = 2, .journals = true}, pool, journal.size());
    EXPECT_TRUE(gateway->Recover(journal, now).ok());
  }

  void Pass(Duration time = 50ms) {
    gateway->OnTick(now += time);
    Changes changes = gateway->TakeChanges();
    journal.insert(journal.end(), changes.journal.begin(), changes.journal.end());
    for (const auto& [worker, packet] : changes.send) {
      gateway::AdapterMessage message;
      message.ParseFromString(packet.header.adapter());
      if (message.assignment().has_setup()) iteration = message.assignment().setup().iteration();
      assignment[worker] = message.assignment();
    }
  }

  gateway::ReportAck Join(WorkerId worker, const std::vector<int64_t>& groups = {}) {
    v1::WorkerInfo info;
    info.set_id(static_cast<uint64_t>(worker));
    info.set_admits_tokenless(true);
    pool.Add(info, {});
    gateway::Report report;
    report.set_first(true);
    report.mutable_groups()->Assign(groups.begin(), groups.end());
    gateway::ReportAck ack = gateway->OnReport(worker, report);
    Pass();
    return ack;
  }

  void Kill(WorkerId worker) {
    pool.Remove(worker);
    Pass();
  }

  void Tell(WorkerId worker, const gateway::Assignment::Lane& lane, LaneUpdate::Kind kind,
            uint64_t place, bool prefetched = false) {
    gateway::Report report;
    LaneUpdate& update = *report.add_updates();
    update.set_iteration(iteration);
    update.set_lane(lane.number());
    update.set_lease(lane.lease());
    update.set_kind(kind);
    update.set_prefetched(prefetched);
    update.mutable_position()->add_words(place);
    gateway->OnReport(worker, report);
    Pass();
  }

  std::vector<uint64_t> Places(WorkerId worker) {
    std::vector<uint64_t> places;
    for (const auto& lane : assignment[worker].lanes()) {
      places.push_back(lane.position().words().empty() ? 0 : lane.position().words(0));
    }
    return places;
  }

  StatusOr<int64_t> Open(const std::string& name, int consumers = 0) {
    stock_data::JobRequest job;
    job.set_dataset("d");
    job.set_name(name);
    job.mutable_mode()->set_policy(stock_data::DYNAMIC);
    if (consumers > 0) job.set_consumers(consumers);
    stock_data::IterationRequest request;
    request.set_job(gateway->OpenJob(job, now).value());
    return gateway->Join(request, now);
  }

  StatusOr<Heartbeat> Beat(int64_t client, int64_t round = 0, std::optional<int64_t> blocked = {}) {
    stock_data::HeartbeatRequest request;
    request.set_client(client);
    request.set_round(round);
    if (blocked) request.set_blocked_round(*blocked);
    StatusOr<Heartbeat> response = gateway->OnHeartbeat(request, now);
    Pass();
    return response;
  }

  bool PassOver(int64_t task, int64_t consumer, int64_t round) {
    stock_data::RemovalRequest request;
    request.set_task(task);
    request.set_consumer(consumer);
    request.set_round(round);
    const bool removed = gateway->OnRemoval(request);
    Pass();
    return removed;
  }

  // The consumers that must skip the round.
  std::vector<uint32_t> Propose(WorkerId worker, int64_t round, bool all = false) {
    gateway::Report report;
    gateway::RoundSkip& proposal = *report.add_proposals();
    proposal.set_group(assignment[worker].group());
    proposal.set_round(round);
    proposal.set_all(all);
    const gateway::RoundSkip skip = gateway->OnReport(worker, report).skips().at(0);
    Pass();
    return {skip.consumers().begin(), skip.consumers().end()};
  }

  TimePoint now;
  service::WorkerPool pool;
  Records journal;
  std::optional<Gateway> gateway;
  std::map<WorkerId, gateway::Assignment> assignment;
  int64_t iteration = 0;
};

TEST_F(GatewayTest, ALaneMovesOnlyOnceItIsReturned) {
  Join(kA);
  const int64_t client = Open("").value();
  EXPECT_THAT(Beat(client)->tasks(), SizeIs(kDefaultTasksPerWorker));
  Join(kB);
  const gateway::Assignment::Lane lane = assignment[kA].lanes(0);
  EXPECT_TRUE(lane.recalled());
  Tell(kA, lane, LaneUpdate::RESERVED, 8);
  EXPECT_THAT(Places(kB), IsEmpty());
  Tell(kA, lane, LaneUpdate::RETURNED, 5);
  EXPECT_THAT(Places(kB), ElementsAre(5));
  EXPECT_THAT(Beat(client)->tasks(), SizeIs(2 * kDefaultTasksPerWorker));

  Tell(kA, lane, LaneUpdate::ENDED, 9);  // It is no longer A's.
  Tell(kA, assignment[kA].lanes(0), LaneUpdate::ENDED, 9);
  EXPECT_TRUE(assignment[kA].has_closed());
  EXPECT_FALSE(Beat(client)->finished());
  Tell(kB, assignment[kB].lanes(0), LaneUpdate::ENDED, 9);
  EXPECT_TRUE(Beat(client)->finished());
}

TEST_F(GatewayTest, ALostWorkersLanesGoOnFromTheirLastReport) {
  Join(kA);
  const int64_t task = Beat(Open("").value())->tasks(0).id();
  Tell(kA, assignment[kA].lanes(1), LaneUpdate::RESERVED, 8);
  Kill(kA);
  EXPECT_THAT(Join(kA, {task}).unknown_groups(), ElementsAre(task));
  EXPECT_THAT(Places(kA), ElementsAre(0, 8));
  EXPECT_NE(assignment[kA].group(), task);
}

TEST_F(GatewayTest, AnElementThatKillsEveryWorkerFailsTheJob) {
  const int64_t client = Open("").value();
  for (int deaths = 0; deaths < 4; ++deaths) {
    EXPECT_TRUE(Beat(client).ok());
    Join(kA);
    Kill(kA);
  }
  EXPECT_EQ(Beat(client).status().code(), StatusCode::kDataLoss);
}

TEST_F(GatewayTest, WorkersThatDieUnderAnIdleClientDoNotFailTheJob) {
  const int64_t client = Open("").value();
  for (int deaths = 0; deaths < 10; ++deaths) {
    EXPECT_TRUE(Beat(client).ok());
    Join(kA);
    const gateway::Assignment given = assignment[kA];
    for (const auto& lane : given.lanes()) {
      Tell(kA, lane, LaneUpdate::RESERVED, 0, /*prefetched=*/true);
    }
    Kill(kA);
  }
  EXPECT_TRUE(Beat(client).ok());
}

TEST_F(GatewayTest, AfterARestartLanesWaitForTheirWorkersUntilTheTimeout) {
  Join(kA);
  Join(kB);
  const int64_t client = Open("").value();
  const std::string tasks = Beat(client)->SerializeAsString();
  Tell(kA, assignment[kA].lanes(0), LaneUpdate::RESERVED, 8);
  Tell(kB, assignment[kB].lanes(0), LaneUpdate::RESERVED, 8);
  Pass(1s);
  for (const Records& records : {Records(journal), gateway->Snapshot()}) {
    journal = records;
    Restart();
    EXPECT_EQ(Beat(client)->SerializeAsString(), tasks);
  }
  EXPECT_THAT(Join(kB, {assignment[kB].group()}).unknown_groups(), IsEmpty());
  EXPECT_THAT(Places(kB), ElementsAre(8));
  Pass(service::kDefaultWorkerTimeout);
  EXPECT_THAT(Places(kB), ElementsAre(8, 8));
}

TEST_F(GatewayTest, ATaskIsListedOnlyWhenAllConsumersHaveStoppedBeforeItsRound) {
  Join(kA);
  const int64_t first = Open("rounds", 2).value();
  const int64_t second = Open("rounds", 2).value();
  EXPECT_THAT(Beat(first)->tasks(), SizeIs(1));
  Join(kB);
  Tell(kA, assignment[kA].lanes(0), LaneUpdate::RETURNED, 0);

  const int64_t early = Beat(first, 10)->block_round();
  EXPECT_GT(early, 10);
  const int64_t late = Beat(second, early)->block_round();  // It is too far on to stop there.
  EXPECT_GT(late, early);
  EXPECT_THAT(Beat(first, early, early)->tasks(), SizeIs(1));
  const Heartbeat agreed = Beat(second, early, late).value();
  EXPECT_FALSE(agreed.has_block_round());
  ASSERT_THAT(agreed.tasks(), SizeIs(2));
  EXPECT_EQ(agreed.tasks(1).first_round(), late);
}

TEST_F(GatewayTest, AConsumerThatADyingWorkerAnsweredAloneSkipsOneRound) {
  Join(kA);
  Join(kB);
  const int64_t client = Open("rounds", 2).value();
  ASSERT_THAT(Beat(client)->tasks(), SizeIs(2));
  const int64_t task = assignment[kA].group();
  EXPECT_FALSE(PassOver(task, 0, 7));
  Kill(kA);
  EXPECT_TRUE(assignment[kB].uneven());
  EXPECT_TRUE(PassOver(task, 0, 7));
  EXPECT_THAT(Beat(client)->tasks(), SizeIs(2));
  EXPECT_TRUE(PassOver(task, 1, 8));
  EXPECT_THAT(Beat(client)->tasks(), SizeIs(1));

  Restart();
  Join(kB, {assignment[kB].group()});
  EXPECT_THAT(Propose(kB, 8, /*all=*/true), IsEmpty());
  EXPECT_THAT(Propose(kB, 9), ElementsAre(1));
  EXPECT_THAT(Propose(kB, 9), ElementsAre(1));
  EXPECT_THAT(Propose(kB, 10), IsEmpty());
  EXPECT_TRUE(Beat(client, 9).ok() && assignment[kB].uneven());
  EXPECT_TRUE(Beat(client, 10).ok() && !assignment[kB].uneven());
}

TEST_F(GatewayTest, ASkipThatADyingWorkerGaveOneConsumerPutsNobodyAhead) {
  Join(kA);
  Join(kB);
  ASSERT_THAT(Beat(Open("rounds", 2).value())->tasks(), SizeIs(2));
  const int64_t task = assignment[kA].group();
  EXPECT_THAT(Propose(kA, 7, /*all=*/true), IsEmpty());
  Kill(kA);
  EXPECT_TRUE(PassOver(task, 0, 7) && PassOver(task, 1, 8));
  EXPECT_FALSE(assignment[kB].uneven());
  EXPECT_THAT(Propose(kB, 8), IsEmpty());
}

TEST_F(GatewayTest, ConsumersWithoutAWorkerKeepOneTaskAndAreHeldAtARound) {
  Join(kA);
  const int64_t client = Open("rounds", 1).value();
  const int64_t task = Beat(client)->tasks(0).id();
  Kill(kA);
  EXPECT_TRUE(PassOver(task, 0, 7));
  const int64_t held = Beat(client, 8)->block_round();
  const Heartbeat waiting = Beat(client, held, held).value();
  EXPECT_EQ(waiting.block_round(), held);
  EXPECT_THAT(waiting.tasks(), SizeIs(1));

  Join(kB);
  const Heartbeat resumed = Beat(client, held, held).value();
  EXPECT_FALSE(resumed.has_block_round());
  ASSERT_THAT(resumed.tasks(), SizeIs(1));
  EXPECT_EQ(resumed.tasks(0).id(), assignment[kB].group());
  EXPECT_EQ(resumed.tasks(0).first_round(), held);
}

TEST_F(GatewayTest, ASilentClientIsReleasedButNotBeforeItHasBegun) {
  Join(kA);
  const int64_t unstarted = Open("").value();
  const int64_t silent = Open("").value();
  EXPECT_TRUE(Beat(silent).ok());
  Pass(service::kDefaultJobTimeout + 1s);
  EXPECT_TRUE(assignment[kA].has_closed());
  EXPECT_EQ(Beat(silent).status().code(), StatusCode::kNotFound);
  EXPECT_TRUE(Beat(unstarted).ok());
}

TEST_F(GatewayTest, AnEpochCountsAsOneJobWhileItHasAClient) {
  const auto running_and_started = [&] {
    Pass();
    const auto [running, started] = gateway->CountJobs();
    return std::vector<uint64_t>{running, started};
  };
  Join(kA);
  EXPECT_THAT(running_and_started(), ElementsAre(0, 0));
  const int64_t first = Open("shared").value();
  const int64_t second = Open("shared").value();
  EXPECT_TRUE(Beat(Open("").value()).ok());
  EXPECT_THAT(running_and_started(), ElementsAre(2, 2));
  gateway->Release(first, now);
  EXPECT_THAT(running_and_started(), ElementsAre(2, 2));
  gateway->Release(second, now);
  EXPECT_THAT(running_and_started(), ElementsAre(1, 2));

  Restart();
  EXPECT_THAT(running_and_started(), ElementsAre(1, 1));
  EXPECT_TRUE(Beat(Open("shared").value()).ok());
  EXPECT_THAT(running_and_started(), ElementsAre(2, 2));
  Pass(service::kDefaultJobTimeout + 1s);
  EXPECT_THAT(running_and_started(), ElementsAre(0, 2));
}

TEST_F(GatewayTest, AtTheLimitTheEpochThatHasHadNoClientForLongestIsDropped) {
  Join(kA);
  const auto begin = [&](const std::string& name, uint64_t place) {
    const int64_t client = Open(name).value();
    EXPECT_TRUE(Beat(client).ok());
    Tell(kA, assignment[kA].lanes(0), LaneUpdate::RESERVED, place);
    return std::pair(client, assignment[kA]);
  };
  const auto [recent, recent_assignments] = begin("recent", 5);
  const auto [stale, stale_assignments] = begin("stale", 6);
  gateway->Release(stale, now);
  Pass();
  gateway->Release(recent, now);
  Pass();
  std::vector<int64_t> others;
  while (others.size() + 2 < Gateway::kIterationsMax) others.push_back(Open("").value());
  EXPECT_FALSE(assignment[kA].has_closed());

  others.push_back(Open("").value());
  Pass();
  EXPECT_TRUE(assignment[kA].has_closed());
  EXPECT_EQ(assignment[kA].group(), stale_assignments.group());
  Restart();
  EXPECT_THAT(Join(kA, {recent_assignments.group(), stale_assignments.group()}).unknown_groups(),
              ElementsAre(stale_assignments.group()));
  EXPECT_THAT(Places(kA), ElementsAre(5, 0));

  // Joining an epoch needs no room, and one with a client is never dropped.
  const int64_t back = Open("recent").value();
  EXPECT_EQ(Open("stale").status().code(), StatusCode::kResourceExhausted);
  gateway->Release(back, now);
  EXPECT_TRUE(Beat(Open("stale").value()).ok());
  EXPECT_THAT(Places(kA), ElementsAre(0, 0));
  EXPECT_TRUE(Beat(others.front()).ok() && Beat(others.back()).ok());
}

TEST_F(GatewayTest, WhatCallersLeaveBehindIsBounded) {
  for (size_t i = 0; i < Gateway::kIterationsMax; ++i) ASSERT_TRUE(Open("").ok());
  EXPECT_EQ(Open("").status().code(), StatusCode::kResourceExhausted);
  Pass(25h);
  EXPECT_TRUE(Open("").ok());

  // Its memory is never touched.
  Dataset large = Range("");
  large.constants.emplace_back(Blob{.data = Buffer::Allocate(Catalog::kBytesMax / 3)});
  Gateway unjournaled({}, pool, 0);
  Catalog& catalog = unjournaled.catalog();
  EXPECT_TRUE(catalog.Register(Range("pinned"), now).ok());
  const std::string oldest = catalog.Register(large, now).value();
  const std::string kept = catalog.Register(large, now).value();
  EXPECT_EQ(catalog.Register(large, now).status().code(), StatusCode::kResourceExhausted);
  EXPECT_TRUE(catalog.Register(large, now + 1h).ok());
  EXPECT_FALSE(catalog.Find(oldest, now).ok());
  EXPECT_TRUE(catalog.Find(kept, now).ok());
  EXPECT_TRUE(catalog.Find("pinned", now).ok());
}

}  // namespace
}  // namespace headrace::compat::tf_data
