// What the parts of the coordinator share: its state, the connected agents, and the held calls.
//
// A run is one attempt of a distributed job, by a fixed list of tasks. An incarnation is one
// agent's random id, and a session is what the coordinator knows of it. A guest is an agent that is
// not a task, and only uses the keys of a named space.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <unordered_map>

#include "headrace/base/random.h"
#include "headrace/coordination/coordinator/state.h"
#include "headrace/coordination/coordinator/task_list.h"
#include "headrace/coordination/wire.h"

namespace headrace::coordination {

struct Options {
  TaskList tasks;
  Duration heartbeat_timeout = kDefaultHeartbeatTimeout;
  Duration stall_timeout{};  // Zero: none.
  std::set<std::string> recoverable_jobs;
  size_t store_bytes_max = size_t{2} << 30;
};

// Identifies an agent's stream. kGateway carries the requests of all stock clients.
enum class LinkId : uint64_t { kNone = 0, kGateway = 1 };

struct Effects {
  Records journal;
  // These two happen once `journal`, and every earlier record, is durable.
  std::vector<std::pair<LinkId, v1::Reply>> send;
  std::vector<LinkId> close;
  std::vector<std::string> log;
};

struct CallId {
  auto operator<=>(const CallId&) const = default;

  LinkId link = LinkId::kNone;
  uint64_t id = 0;
};

struct Call {
  bool through_gateway() const { return id.link == LinkId::kGateway; }

  CallId id;
  v1::Request request;
  // The caller, as far as it is known.
  uint64_t incarnation = 0;
  std::optional<uint32_t> task;
  SpaceName space;

  TimePoint since;
  TimePoint deadline = TimePoint::max();
  // For a join whose task is taken: how many messages the holder had sent when the join began to
  // wait.
  std::optional<uint64_t> holder_messages;
  bool awaits_key_holders = false;  // For a join: see JoinHandler::KeysMayBeStale.
};

// The part of a session that is not journaled, because a restart loses every link anyway.
struct Presence {
  LinkId link = LinkId::kNone;
  TimePoint last_heard;
  TimePoint grace_until;  // The heartbeat timeout does not start before this.
  uint64_t messages = 0;
  std::optional<TimePoint> lost_at;  // When its connection closed.
  std::optional<int64_t> step;
  TimePoint step_since;
  TimePoint busy_since;  // When its step last changed, or it last waited for others.
};

class CoordinatorContext {
 public:
  CoordinatorContext(Options given, uint64_t seed) : options(std::move(given)), random(seed) {}

  const TaskList& tasks() const { return options.tasks; }
  const State& state() const { return state_; }
  bool IsAlive(uint32_t task) const;
  v1::TaskStatus StatusOf(uint32_t task) const;
  // Zero if the task is not watched for stalls.
  Duration StallTimeoutOf(const Record::Member& member) const;

  Status Recover(const Record& record) { return state_.Apply(record); }
  // Changes the state, and journals that.
  void Write(const Record& record);
  void Write(const Record::Run& run);
  void Write(Record::Member member);

  // Keeps the call until it is answered or its link goes.
  void Hold(Call call) { held.insert_or_assign(call.id, std::move(call)); }
  void Answer(CallId call, v1::Reply reply = {});
  void Refuse(CallId call, const Status& status);
  // Answers the held calls that are `chosen`, on one link or on all.
  void AnswerAll(const std::function<bool(const Call&)>& chosen, const v1::Reply& reply,
                 LinkId link = LinkId::kNone);
  void Drop(LinkId link);
  // Sends an unsolicited reply to every task that has a link of its own.
  void Broadcast(const v1::Reply& event);

  // For example "/job:worker/task:1 (on gpu08, last heard 2.5 s ago, at step 70)".
  std::string DescribeTask(uint32_t task) const;
  // Lists the tasks in the failure, and describes them after its message.
  void AddMissing(v1::Failure& failure, const std::vector<uint32_t>& tasks) const;

  const Options options;
  Random random;
  TimePoint now;
  Effects out;
  std::unordered_map<uint64_t, Presence> presence;  // For each session.
  std::unordered_map<LinkId, uint64_t> bound;       // Each link's incarnation.
  std::map<CallId, Call> held;
  uint64_t joins = 0;  // Sessions opened since the start.

 private:
  State state_;
};

// For example "2.5 s".
std::string FormatSeconds(Duration duration);

// A reply which also tells the agent that its session is gone for good.
v1::Reply Dismissed(const v1::Failure& failure);

}  // namespace headrace::coordination
