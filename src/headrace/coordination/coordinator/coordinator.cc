#include "headrace/coordination/coordinator/coordinator.h"

#include "headrace/coordination/coordinator/preemption.h"

namespace headrace::coordination {
namespace {

constexpr size_t kHeldMax = 4 * kTasksMax;

// Whether it is served even after the run has failed.
bool OutlivesFailure(const Call& call) {
  const v1::Request& request = call.request;
  // A heartbeat's answer is how a stock client that does not poll hears of the failure.
  return call.space || request.has_leave() || request.has_watch() ||
         request.has_connection_lost() || (request.has_heartbeat() && !call.through_gateway());
}

}  // namespace

Status Coordinator::Recover(const Records& records, TimePoint now) {
  hall_.now = now;
  for (size_t i = 0; i < records.size(); ++i) {
    Record record;
    const Status status =
        record.ParseFromString(records[i]) ? hall_.Recover(record) : DataError("it is malformed");
    if (!status.ok()) return WithContext(status, absl::StrCat("record ", i + 1, " is damaged"));
  }
  Status status = members_.Begin();
  hall_.out = {};
  return status;
}

Effects Coordinator::OnRequest(LinkId link, v1::Request request, TimePoint now) {
  hall_.now = now;
  Call call{.id = {link, request.id()}, .since = now};
  if (request.timeout_ms() != 0) call.deadline = now + FromMilliseconds(request.timeout_ms());
  call.request = std::move(request);
  if (call.request.has_withdraw()) {
    Withdraw({link, call.request.withdraw()});
  } else if (const Status status = CheckSizes(call.request); !status.ok()) {
    hall_.Refuse(call.id, status);
  } else if (hall_.held.contains(call.id)) {
    hall_.out.close.push_back(link);  // A request is repeated only on a new link.
  } else {
    Serve(std::move(call));
  }
  return std::exchange(hall_.out, {});
}

void Coordinator::Serve(Call call) {
  const v1::Request& request = call.request;
  if (hall_.held.size() >= kHeldMax && !request.has_heartbeat() && !request.has_leave()) {
    return hall_.Refuse(call.id,
                        Error(StatusCode::kResourceExhausted, kHeldMax, " calls are waiting"));
  }
  if (request.has_join()) return members_.Join(std::move(call));
  if (std::optional<v1::Reply> refusal = members_.Identify(call)) {
    return hall_.Answer(call.id, *std::move(refusal));
  }
  const Record::Run& run = hall_.state().run();
  if (run.has_failure() && !OutlivesFailure(call))
    return hall_.Answer(call.id, Failed(run.failure()));
  if (request.has_key()) return keys_.Serve(std::move(call));
  if (request.has_watch() && !call.space) {
    const v1::Request::Watch& watch = request.watch();
    const bool is_current = watch.has_version() && watch.version() == hall_.state().version();
    return is_current ? hall_.Hold(std::move(call)) : hall_.Answer(call.id, States());
  }
  if (call.incarnation != 0 && request.has_heartbeat()) return members_.Heartbeat(call);
  if (call.incarnation != 0 && request.has_leave()) return members_.Leave(call);
  if (call.task) return ServeTask(std::move(call));
  hall_.Refuse(call.id, InvalidArgument("only a task may make request ", request.kind_case()));
}

void Coordinator::ServeTask(Call call) {
  const v1::Request& request = call.request;
  if (request.has_barrier()) return barriers_.Serve(std::move(call));
  if (request.has_wait_for_all()) return members_.WaitForAll(std::move(call));
  if (request.has_report()) return members_.Report(call);
  if (request.has_preempt()) return Preempt(hall_, call);
  if (request.has_vote()) return Vote(hall_, std::move(call));
  if (call.through_gateway() && request.has_await_failure()) return hall_.Hold(std::move(call));
  if (call.through_gateway() && request.has_connection_lost()) {
    members_.OnConnectionLost(call.incarnation);
    return hall_.Answer(call.id);
  }
  hall_.Refuse(call.id,
               InvalidArgument("the coordinator did not expect request ", request.kind_case()));
}

void Coordinator::Withdraw(CallId id) {
  const auto call = hall_.held.extract(id);
  if (call && call.mapped().request.has_barrier()) barriers_.Withdraw(call.mapped());
}

v1::Reply Coordinator::States() const {
  v1::Reply reply;
  reply.set_version(hall_.state().version());
  for (uint32_t task = 0; task < hall_.roster().size(); ++task)
    *reply.add_tasks() = hall_.StatusOf(task);
  return reply;
}

Effects Coordinator::OnClosed(LinkId link, TimePoint now) {
  hall_.now = now;
  if (const auto bound = hall_.bound.find(link); bound != hall_.bound.end()) {
    members_.OnConnectionLost(bound->second);
  }
  // It may be dead, and if not it will arrive again.
  for (auto call = hall_.held.lower_bound({link, 0});
       call != hall_.held.end() && call->first.link == link;) {
    Withdraw(call++->first);
  }
  hall_.Drop(link);
  return std::exchange(hall_.out, {});
}

Effects Coordinator::OnTick(TimePoint now) {
  hall_.now = now;
  members_.OnTick();
  barriers_.OnTick();
  CountVotes(hall_);
  // Watches are answered here, so that many changes at once cost each watcher one list.
  const uint64_t version = hall_.state().version();
  const auto is_behind = [&](const Call& call) {
    return call.request.has_watch() && call.request.watch().version() != version;
  };
  if (std::exchange(version_at_tick_, version) != version &&
      std::ranges::any_of(hall_.held, is_behind,
                          [](const auto& entry) -> auto& { return entry.second; })) {
    hall_.AnswerAll(is_behind, States());
  }
  waits_.OnTick();
  keys_.Tidy();
  return std::exchange(hall_.out, {});
}

}  // namespace headrace::coordination
