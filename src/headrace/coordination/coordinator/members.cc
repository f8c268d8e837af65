#include "headrace/coordination/coordinator/members.h"

#include <algorithm>

#include "absl/strings/str_replace.h"

namespace headrace::coordination {
namespace {

using v1::TaskStatus;

// An agent whose connection has merely broken is given this long to dial again.
constexpr Duration kRedialTime = std::chrono::seconds(1);
// No other process waits for a guest, so there is no hurry to give up on a silent one.
constexpr Duration kGuestSilenceMin = std::chrono::minutes(5);
constexpr size_t kReportBytesMax = 8 << 10;

std::string LineOf(const v1::Failure& failure) {
  return absl::StrReplaceAll(failure.message(), {{"\n", " "}, {"\r", " "}});
}

// Whether the call comes from a task of the run, and not from a guest or a joining agent.
bool IsOfTheRun(const Call& call) { return !call.space && !call.request.has_join(); }

struct Watched {
  uint32_t task = 0;
  Presence& presence;
  Duration timeout;
};

std::vector<Watched> ListWatched(CoordinatorContext& context) {
  std::vector<Watched> watched;
  std::set<std::string> stepping_jobs;
  for (const auto& [task, member] : context.state().members()) {
    const Duration timeout = context.StallTimeoutOf(member);
    if (timeout == Duration() || member.through_gateway() || !context.IsAlive(task)) continue;
    watched.push_back({task, context.presence.at(member.status().incarnation()), timeout});
    if (watched.back().presence.step) stepping_jobs.insert(context.tasks()[task].job);
  }
  for (const Watched& each : watched) {
    if (each.presence.link == LinkId::kNone ||
        !stepping_jobs.contains(context.tasks()[each.task].job)) {
      each.presence.busy_since = context.now;
    }
  }
  return watched;
}

struct Stall {
  std::vector<uint32_t> tasks;
  v1::Failure failure;
};

// Finds the tasks that send heartbeats but make no progress. A task is watched once any task of its
// job has reported a step, and is not stalled while it waits at the coordinator. One stuck rank
// soon blocks all others in their collectives, so only the ranks at the lowest step are blamed: of
// ranks at steps 7, 8 and 8, the first.
std::optional<Stall> FindStall(CoordinatorContext& context) {
  const std::vector<Watched> watched = ListWatched(context);
  if (watched.empty() || context.state().run().has_failure()) return std::nullopt;
  for (const auto& [id, call] : context.held) {
    if (call.task && !call.request.has_watch())
      context.presence.at(call.incarnation).busy_since = context.now;
  }
  const auto idle = [&](const Watched& each) { return context.now - each.presence.busy_since; };
  const auto overdue =
      std::ranges::find_if(watched, [&](const Watched& each) { return idle(each) > each.timeout; });
  if (overdue == watched.end()) return std::nullopt;

  Stall stall;
  std::optional<int64_t> lowest = overdue->presence.step;
  for (const Watched& each : watched) {
    if (idle(each) <= each.timeout / 2 || each.presence.step > lowest) continue;
    if (std::exchange(lowest, each.presence.step) != each.presence.step) stall.tasks.clear();
    stall.tasks.push_back(each.task);
  }
  const bool is_all = stall.tasks.size() == watched.size() && watched.size() > 1;
  stall.failure = FailureOf(
      Error(StatusCode::kDeadlineExceeded, "no progress for ", FormatSeconds(overdue->timeout),
            is_all ? "; all tasks are stuck at the same step: " : "; alive but stuck: "));
  context.AddMissing(stall.failure, stall.tasks);
  *stall.failure.mutable_culprit() = stall.failure.missing(0);
  // If the culprits are recoverable, the others need time to notice that and go on.
  for (const Watched& each : watched) each.presence.busy_since = context.now;
  return stall;
}

}  // namespace

Status Members::Begin() {
  const State& state = context_.state();
  for (const auto& [incarnation, session] : state.sessions()) {
    const bool is_stock = session.task && state.member(*session.task).through_gateway();
    context_.presence[incarnation] = {.link = is_stock ? LinkId::kGateway : LinkId::kNone,
                                      .last_heard = context_.now,
                                      .grace_until = context_.now + kReturnTime};
  }
  const std::string& tasks = state.run().task_list();
  if (tasks == context_.tasks().Identity()) return {};
  if (state.counts().alive > 0) {
    return InvalidArgument("it holds a live run of other --tasks (",
                           tasks.substr(0, tasks.find('\n')),
                           "); pass those, or use another --state-dir");
  }
  BeginRun();
  return {};
}

void Members::BeginRun() {
  const v1::Reply dismissal =
      Dismissed(FailureOf(Error(StatusCode::kAborted, "a new run has begun without this task")));
  context_.AnswerAll(IsOfTheRun, dismissal);
  std::vector<uint64_t> dismissed;
  for (const auto& [incarnation, session] : context_.state().sessions()) {
    if (session.task) dismissed.push_back(incarnation);
  }
  for (uint64_t incarnation : dismissed) EndSession(incarnation, dismissal);
  barriers_.Clear();
  if (!context_.state().members().empty()) context_.out.log.emplace_back("a new run begins");
  Record::Run run;
  run.set_id(context_.random.Next() | 1);
  run.set_task_list(context_.tasks().Identity());
  run.set_version(context_.state().version() + 1);
  context_.Write(run);
}

std::optional<v1::Reply> Members::Identify(Call& call) {
  if (call.through_gateway()) {
    if (std::optional<v1::Reply> refusal = IdentifyAtGateway(call)) return refusal;
    if (!call.task) return std::nullopt;
  } else if (const auto bound = context_.bound.find(call.id.link); bound != context_.bound.end()) {
    call.incarnation = bound->second;
    const State::Session& session = context_.state().sessions().at(call.incarnation);
    call.task = session.task;
    call.space = session.space;
  } else if (call.request.has_heartbeat()) {
    return v1::Reply();  // Its join may be waiting.
  } else {
    return Failed(
        Error(StatusCode::kFailedPrecondition, "this agent has not joined, or has been dismissed"));
  }
  Presence& presence = context_.presence.at(call.incarnation);
  if (call.request.has_connection_lost()) return std::nullopt;
  presence.last_heard = context_.now;
  presence.lost_at.reset();
  ++presence.messages;
  return std::nullopt;
}

std::optional<v1::Reply> Members::IdentifyAtGateway(Call& call) {
  const v1::Request::Caller& caller = call.request.caller();
  const Record::Run& run = context_.state().run();
  if (caller.run() != 0 && caller.run() != run.id()) {
    v1::Reply reply =
        Dismissed(FailureOf(Error(StatusCode::kInternal,
                                  "the caller's run is over: a new one has begun, or the "
                                  "coordinator was restarted without --state-dir")));
    reply.set_run(run.id());
    return reply;
  }
  if (!caller.has_task()) return std::nullopt;
  const StatusOr<uint32_t> task = context_.tasks().Find(NameOf(caller.task()));
  if (!task.ok()) return Failed(task.status());
  const Record::Member& member = context_.state().member(*task);
  const TaskStatus& status = member.status();
  const bool is_current = caller.incarnation() == 0 || caller.incarnation() == status.incarnation();
  if (is_current && status.state() == TaskStatus::ALIVE && member.through_gateway()) {
    call.task = *task;
    call.incarnation = status.incarnation();
    return std::nullopt;
  }
  if (is_current && status.state() == TaskStatus::FAILED) return Failed(status.failure());
  v1::Reply reply;
  reply.set_run(run.id());
  // A heartbeat or a poll for failures may race with its own task's Leave, which is no error.
  if (is_current && status.state() == TaskStatus::LEFT && call.request.has_heartbeat())
    return reply;
  const bool is_quiet =
      is_current && status.state() == TaskStatus::LEFT && call.request.has_await_failure();
  return Failed(Error(is_quiet ? StatusCode::kCancelled : StatusCode::kAborted,
                      "the caller is a stale incarnation of ", context_.DescribeTask(*task)));
}

void Members::Heartbeat(const Call& call) {
  const v1::Request::Heartbeat& heartbeat = call.request.heartbeat();
  Presence& presence = context_.presence.at(call.incarnation);
  if (heartbeat.has_step() && presence.step != heartbeat.step()) {
    presence.step = heartbeat.step();
    presence.step_since = presence.busy_since = context_.now;
  }
  // A stock client's timeout is inferred from its deadlines, which vary a little.
  const uint64_t told = heartbeat.heartbeat_timeout_ms();
  if (call.task && told != 0) {
    Record::Member member = context_.state().member(*call.task);
    if (told > member.heartbeat_timeout_ms() * 5 / 4 || told < member.heartbeat_timeout_ms() / 2) {
      member.set_heartbeat_timeout_ms(told);
      context_.Write(std::move(member));
    }
  }
  v1::Reply reply;
  reply.set_run(context_.state().run().id());
  context_.Answer(call.id, std::move(reply));
}

void Members::Leave(const Call& call) {
  context_.Answer(call.id);
  if (call.task) return RemoveTask(*call.task, nullptr);
  EndSession(call.incarnation, Failed(Error(StatusCode::kCancelled, "the agent has left")));
}

v1::Failure Members::FailureIn(const v1::Failure& report, uint32_t task) const {
  const auto code = static_cast<StatusCode>(report.code());
  // To a stock client, "cancelled" would mean that all is well.
  const bool is_error_code = code > StatusCode::kCancelled && code <= StatusCode::kUnauthenticated;
  v1::Failure failure =
      FailureOf(Error(is_error_code ? code : StatusCode::kAborted, context_.DescribeTask(task),
                      " reported an error: ", report.message().substr(0, kReportBytesMax)));
  *failure.mutable_culprit() = ToTask(context_.tasks()[task]);
  return failure;
}

void Members::Report(const Call& call) {
  const v1::Failure failure = FailureIn(call.request.report(), *call.task);
  context_.Answer(call.id);
  RemoveTask(*call.task, &failure);
}

void Members::FailAfterLeaving(const v1::Request::Join& join, uint32_t task) {
  Record::Member member = context_.state().member(task);
  TaskStatus& status = *member.mutable_status();
  if (status.incarnation() != join.incarnation() || status.state() != TaskStatus::LEFT) return;
  const v1::Failure failure = FailureIn(join.exit(), task);
  status.set_state(TaskStatus::FAILED);
  *status.mutable_failure() = failure;
  context_.Write(member);
  context_.out.log.push_back(LineOf(failure));
  if (!member.recoverable()) FailRun(failure);
}

void Members::OnConnectionLost(uint64_t incarnation) {
  Presence& presence = context_.presence.at(incarnation);
  presence.lost_at = context_.now;
  if (presence.link != LinkId::kGateway) presence.link = LinkId::kNone;
}

void Members::EndSession(uint64_t incarnation, const v1::Reply& final_reply) {
  const LinkId link = context_.presence.extract(incarnation).mapped().link;
  if (link != LinkId::kNone) {
    context_.AnswerAll([&](const Call& call) { return call.incarnation == incarnation; },
                       final_reply, link);
  }
  if (context_.bound.erase(link) > 0 && final_reply.dismissed())
    context_.out.send.emplace_back(link, final_reply);
  Record record;
  record.mutable_session()->set_incarnation(incarnation);
  context_.Write(record);
}

void Members::RemoveTask(uint32_t task, const v1::Failure* failure) {
  Record::Member member = context_.state().member(task);
  *member.mutable_status() = context_.StatusOf(task);
  const uint64_t incarnation = member.status().incarnation();
  // Nothing depends yet on a task that was still waiting for the others, so it just becomes absent.
  const bool had_begun = context_.state().run().all_joined() || !member.will_wait();
  const bool is_fatal = failure && had_begun && !member.recoverable();
  member.mutable_status()->set_state(!had_begun ? TaskStatus::ABSENT
                                     : failure  ? TaskStatus::FAILED
                                                : TaskStatus::LEFT);
  if (failure) *member.mutable_status()->mutable_failure() = *failure;
  if (!had_begun) member.clear_devices();
  context_.Write(std::move(member));
  EndSession(incarnation, failure ? Dismissed(*failure)
                                  : Failed(Error(StatusCode::kCancelled, "the task has left")));
  if (failure) {
    context_.out.log.push_back(LineOf(*failure));
  } else if (context_.state().counts().alive == 0) {
    context_.out.log.emplace_back("the last task has left");
  }
  is_fatal ? FailRun(*failure) : barriers_.OnGone(task);
}

void Members::FailRun(const v1::Failure& failure) {
  if (context_.state().run().has_failure()) return;
  Record::Run run = context_.state().run();
  *run.mutable_failure() = failure;
  context_.Write(run);
  barriers_.Clear();
  context_.Broadcast(Failed(failure));
  context_.AnswerAll([](const Call& call) { return IsOfTheRun(call) && !call.request.has_watch(); },
                     Failed(failure));
}

void Members::OnTick() {
  CheckLiveness();
  if (const std::optional<Stall> stall = FindStall(context_)) {
    for (uint32_t task : stall->tasks) RemoveTask(task, &stall->failure);
  }
}

Duration Members::TimeoutOf(const State::Session& session) const {
  return std::max(
      context_.options.heartbeat_timeout,
      session.task ? FromMilliseconds(context_.state().member(*session.task).heartbeat_timeout_ms())
                   : kGuestSilenceMin);
}

void Members::CheckLiveness() {
  // A stock client may send no heartbeat until all have joined. If it dies, its call is cancelled.
  for (const auto& [id, call] : context_.held) {
    if (call.through_gateway() && call.request.has_wait_for_all())
      context_.presence.at(call.incarnation).grace_until = context_.now;
  }
  std::vector<uint64_t> dead;
  for (const auto& [incarnation, presence] : context_.presence) {
    const Duration silence = context_.now - std::max(presence.last_heard, presence.grace_until);
    if ((presence.lost_at && context_.now - *presence.lost_at > kRedialTime) ||
        (silence > context_.options.heartbeat_timeout &&
         silence > TimeoutOf(context_.state().sessions().at(incarnation)))) {
      dead.push_back(incarnation);
    }
  }
  // The first to die is the likeliest cause of the others' deaths.
  std::ranges::sort(dead, {}, [&](uint64_t incarnation) {
    const Presence& presence = context_.presence.at(incarnation);
    return std::pair(presence.lost_at.value_or(presence.last_heard), incarnation);
  });
  for (uint64_t incarnation : dead) {
    const std::optional<uint32_t> task = context_.state().sessions().at(incarnation).task;
    v1::Failure failure = FailureOf(
        Unavailable(task ? context_.DescribeTask(*task) : "this agent", " is taken for dead: ",
                    context_.presence.at(incarnation).lost_at ? "its connection closed"
                                                              : "its heartbeats stopped"));
    if (!task) {
      EndSession(incarnation, Dismissed(failure));
      continue;
    }
    *failure.mutable_culprit() = ToTask(context_.tasks()[*task]);
    RemoveTask(*task, &failure);
  }
}

}  // namespace headrace::coordination
