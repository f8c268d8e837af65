#include "headrace/coordination/coordinator/join_handler.h"

#include <algorithm>

namespace headrace::coordination {
namespace {

using v1::TaskStatus;

constexpr size_t kSessionsMax = 2 * kTasksMax;

}  // namespace

v1::Reply JoinHandler::Dismissal(const v1::Request::Join& join) const {
  if (const auto task = context_.tasks().Find(NameOf(join.task())); task.ok()) {
    const TaskStatus& status = context_.state().member(*task).status();
    if (status.incarnation() == join.incarnation() && status.has_failure())
      return Dismissed(status.failure());
  }
  return Dismissed(FailureOf(Error(
      StatusCode::kAborted,
      "this is a stale incarnation: it has left or been replaced, a new run has begun, or the "
      "coordinator was restarted without --state-dir")));
}

void JoinHandler::Join(Call call) {
  const v1::Request::Join& join = call.request.join();
  const auto& sessions = context_.state().sessions();
  const bool is_guest = join.has_space() && !call.through_gateway();
  if (join.incarnation() == 0 || context_.bound.contains(call.id.link)) {
    return context_.Refuse(call.id, InvalidArgument("a link joins once, with an incarnation"));
  }
  const StatusOr<uint32_t> task = is_guest ? 0 : context_.tasks().Find(NameOf(join.task()));
  if (!task.ok()) return context_.Refuse(call.id, task.status());
  if (join.has_exit()) {
    if (!is_guest) members_.FailAfterLeaving(join, *task);
    return context_.Answer(call.id);
  }
  if (const auto known = sessions.find(join.incarnation()); known != sessions.end()) {
    const bool is_same =
        is_guest ? known->second.space == join.space()
                 : known->second.task == *task &&
                       context_.state().member(*task).through_gateway() == call.through_gateway();
    if (is_same) return AcceptJoin(call);
    return context_.Refuse(call.id, InvalidArgument("the incarnation is another agent's"));
  }
  if (join.again() ||
      (!is_guest && context_.state().member(*task).status().incarnation() == join.incarnation())) {
    return context_.Answer(call.id, Dismissal(join));
  }
  is_guest ? JoinAsGuest(std::move(call)) : JoinAsTask(std::move(call), *task);
}

bool JoinHandler::KeysMayBeStale(Call& call, const SpaceName& space) {
  if (context_.state().keys(space).empty()) return call.awaits_key_holders = false;
  if (!alive_at_.contains(space)) alive_at_[space] = ProbeHolders(space);
  return call.awaits_key_holders = alive_at_[space] < call.since;
}

// Asks the agents of `space` for a heartbeat, and returns when they were last known to be alive.
// For tasks that means all of them, since one death ends a run. For guests it means any one.
TimePoint JoinHandler::ProbeHolders(const SpaceName& space) {
  TimePoint alive_at = space ? TimePoint::min() : context_.now;
  for (const auto& [incarnation, session] : context_.state().sessions()) {
    const Presence& presence = context_.presence.at(incarnation);
    // A stock client cannot be asked.
    if (session.space != space || (presence.link == LinkId::kGateway && !presence.lost_at))
      continue;
    const TimePoint heard =
        presence.link > LinkId::kGateway ? presence.last_heard : TimePoint::min();
    alive_at = space ? std::max(alive_at, heard) : std::min(alive_at, heard);
    if (presence.link > LinkId::kGateway)
      context_.out.send.emplace_back(presence.link, v1::Reply());
  }
  return alive_at;
}

void JoinHandler::JoinAsGuest(Call call) {
  const v1::Request::Join& join = call.request.join();
  const auto& sessions = context_.state().sessions();
  if (KeysMayBeStale(call, join.space())) {
    if (context_.now - call.since <= std::max(context_.options.heartbeat_timeout, kReturnTime)) {
      return context_.Hold(std::move(call));
    }
    std::vector<uint64_t> silent;
    for (const auto& [incarnation, session] : sessions) {
      if (session.space == join.space()) silent.push_back(incarnation);
    }
    const v1::Reply final_reply = Dismissed(FailureOf(Unavailable(
        "this agent is taken for dead: all of its namespace were silent when another came")));
    for (const uint64_t incarnation : silent) members_.EndSession(incarnation, final_reply);
  }
  if (sessions.size() >= kSessionsMax) {
    return context_.Refuse(call.id,
                           Error(StatusCode::kResourceExhausted, "there are too many guests"));
  }
  Record::Session session;
  session.set_incarnation(join.incarnation());
  session.set_space(join.space());
  OpenSession(std::move(session));
  AcceptJoin(call);
}

void JoinHandler::JoinAsTask(Call call, uint32_t task) {
  const State& state = context_.state();
  const Record::Member& member = state.member(task);
  const TaskStatus::State task_state = member.status().state();
  const bool has_failed = state.run().has_failure();
  if (task_state == TaskStatus::ABSENT && has_failed && state.counts().alive > 0) {
    return context_.Answer(call.id, Failed(state.run().failure()));
  }
  const bool run_is_used = task_state != TaskStatus::ABSENT || state.counts().failed > 0;
  call.awaits_key_holders = false;
  if (has_failed || (run_is_used && state.counts().alive == 0)) {
    members_.BeginRun();
  } else if (task_state == TaskStatus::ALIVE) {
    // Either this is a duplicate, or the holder is dead and that is not known yet.
    const Presence& holder = context_.presence.at(member.status().incarnation());
    if (call.holder_messages.value_or(holder.messages) != holder.messages) {
      return context_.Refuse(call.id,
                             Error(StatusCode::kAlreadyExists, "another process has joined as ",
                                   context_.DescribeTask(task)));
    }
    if (!call.holder_messages && holder.link > LinkId::kGateway)
      context_.out.send.emplace_back(holder.link, v1::Reply());
    call.holder_messages = holder.messages;
    return context_.Hold(std::move(call));
  } else if ((task_state != TaskStatus::ABSENT && !member.recoverable()) ||
             KeysMayBeStale(call, std::nullopt)) {
    // The joiner belongs, or may belong, to the next run, and other tasks are still in this one.
    call.holder_messages.reset();
    return context_.Hold(std::move(call));
  }
  Register(call, task);
  AcceptJoin(call);
  CheckAllJoined();
}

void JoinHandler::Register(const Call& call, uint32_t task) {
  const v1::Request::Join& join = call.request.join();
  const Record::Member& earlier = context_.state().member(task);
  Record::Member member;
  member.set_number(task);
  member.mutable_status()->set_state(TaskStatus::ALIVE);
  member.mutable_status()->set_incarnation(join.incarnation());
  member.mutable_status()->set_host(join.host());
  member.set_recoverable(join.recoverable() ||
                         context_.options.recoverable_jobs.contains(join.task().job()));
  member.set_rejoined(earlier.status().state() != TaskStatus::ABSENT);
  member.set_will_wait(join.will_wait() && !member.rejoined());
  if (earlier.has_devices()) *member.mutable_devices() = earlier.devices();
  if (join.has_devices()) *member.mutable_devices() = join.devices();
  member.set_stall_timeout_ms(join.stall_timeout_ms());
  member.set_heartbeat_timeout_ms(join.heartbeat_timeout_ms());
  member.set_through_gateway(call.through_gateway());
  const bool rejoined = member.rejoined();
  context_.Write(std::move(member));
  Record::Session session;
  session.set_incarnation(join.incarnation());
  session.set_task(task);
  OpenSession(std::move(session));
  if (rejoined) context_.out.log.push_back(context_.DescribeTask(task) + " has rejoined");
}

void JoinHandler::OpenSession(Record::Session session) {
  ++context_.joins;
  context_.presence[session.incarnation()] = {.last_heard = context_.now};
  Record record;
  *record.mutable_session() = std::move(session);
  context_.Write(record);
}

void JoinHandler::AcceptJoin(const Call& call) {
  const v1::Request::Join& join = call.request.join();
  const State& state = context_.state();
  Presence& presence = context_.presence.at(join.incarnation());
  if (const LinkId earlier = std::exchange(presence.link, call.id.link);
      earlier > LinkId::kGateway) {
    context_.Drop(earlier);
    context_.out.close.push_back(earlier);
  }
  presence.last_heard = presence.busy_since = context_.now;
  presence.lost_at.reset();
  ++presence.messages;
  if (!call.through_gateway()) context_.bound[call.id.link] = join.incarnation();

  v1::Reply reply;
  reply.set_run(state.run().id());
  v1::Reply::Joined& joined = *reply.mutable_joined();
  joined.set_heartbeat_timeout_ms(ToMilliseconds(context_.options.heartbeat_timeout));
  const std::optional<uint32_t> task = state.sessions().at(join.incarnation()).task;
  if (!task) return context_.Answer(call.id, std::move(reply));
  const Record::Member& member = state.member(*task);
  joined.set_stall_timeout_ms(ToMilliseconds(context_.StallTimeoutOf(member)));
  joined.set_job_size(context_.tasks().SizeOf(join.task().job()));
  joined.set_rejoined(member.rejoined());
  joined.set_last_notice(state.run().decided());
  if (state.run().notice() > state.run().decided()) reply.set_notice(state.run().notice());
  // A task that joins for the first time starts strict barriers at instance 0, since none can have
  // passed without it. The other kinds may have, so it always gets their counters.
  const auto& barriers = state.barriers();
  const BarrierKey first(
      member.rejoined() ? v1::Request::Barrier::STRICT : v1::Request::Barrier::ALIVE, "");
  for (auto each = barriers.lower_bound(first); each != barriers.end() && !join.again(); ++each) {
    v1::Reply::Joined::Counter& counter = *joined.add_counters();
    counter.set_kind(each->second.kind());
    counter.set_name(each->second.name());
    counter.set_next(each->second.next());
  }
  context_.Answer(call.id, std::move(reply));
  if (state.run().has_failure() && !call.through_gateway()) {
    context_.out.send.emplace_back(call.id.link, Failed(state.run().failure()));
  }
}

void JoinHandler::WaitForAll(Call call) {
  Record::Member member = context_.state().member(*call.task);
  if (!member.has_devices()) {
    *member.mutable_devices() = call.request.wait_for_all().devices();
    context_.Write(std::move(member));
  }
  CheckAllJoined();
  if (!context_.state().run().all_joined()) return context_.Hold(std::move(call));
  context_.Answer(call.id, AllJoinedReply(call.request.wait_for_all().wants_devices()));
}

v1::Reply JoinHandler::AllJoinedReply(bool with_devices) const {
  v1::Reply reply;
  reply.set_run(context_.state().run().id());
  if (!with_devices) return reply;
  for (const auto& [task, member] : context_.state().members()) {
    *(*reply.add_devices() = member.devices()).mutable_task() = ToTask(context_.tasks()[task]);
  }
  return reply;
}

void JoinHandler::CheckAllJoined() {
  const State& state = context_.state();
  if (state.run().all_joined() || state.counts().with_devices < context_.tasks().size()) return;
  Record::Run run = state.run();
  run.set_all_joined(true);
  context_.Write(run);
  context_.out.log.push_back(absl::StrCat("all ", context_.tasks().size(), " tasks have joined"));
  for (const bool with_devices : {false, true}) {
    const auto waits = [&](const Call& call) {
      return call.request.has_wait_for_all() &&
             call.request.wait_for_all().wants_devices() == with_devices;
    };
    context_.AnswerAll(waits, AllJoinedReply(with_devices));
  }
}

void JoinHandler::OnTick() {
  alive_at_.clear();
  std::vector<CallId> joins;
  for (const auto& [id, call] : context_.held) {
    if (call.request.has_join()) joins.push_back(id);
  }
  for (const CallId& id : joins) {
    // An earlier one may have closed its link.
    if (const auto call = context_.held.extract(id)) Join(std::move(call.mapped()));
  }
}

}  // namespace headrace::coordination
