#include "headrace/coordination/coordinator/coordinator.h"

#include "absl/strings/ascii.h"
#include "headrace/coordination/coordinator/preemption.h"
#include "headrace/proto/status.pb.h"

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

// These keep a report small and quick, since requests wait while it is made.
constexpr size_t kReportedBarriersMax = 64;
constexpr size_t kMissingMax = 1024;
constexpr size_t kTextBytesMax = 1024;

std::string Cut(const std::string& text) { return text.substr(0, kTextBytesMax); }

void ReportTask(const CoordinatorContext& context, uint32_t number, TimePoint now,
                v1::RunStatus::Task& task) {
  const v1::TaskStatus status = context.StatusOf(number);
  task.set_name(context.tasks()[number].ToString());
  task.set_state(absl::AsciiStrToLower(v1::TaskStatus::State_Name(status.state())));
  task.set_host(Cut(status.host()));
  task.set_error(Cut(status.failure().message()));
  if (status.has_step()) task.set_step(static_cast<double>(status.step()));
  const auto found = context.presence.find(status.incarnation());
  if (found == context.presence.end()) return;
  const Presence& presence = found->second;
  task.set_last_contact_seconds(Seconds(now - presence.last_heard));
  if (presence.step) task.set_step_age_seconds(Seconds(now - presence.step_since));
}

}  // namespace

Status Coordinator::Recover(const Records& records, TimePoint now) {
  context_.now = now;
  for (size_t i = 0; i < records.size(); ++i) {
    Record record;
    const Status status = record.ParseFromString(records[i]) ? context_.Recover(record)
                                                             : DataError("it is malformed");
    if (!status.ok()) return WithContext(status, absl::StrCat("record ", i + 1, " is damaged"));
  }
  Status status = members_.Begin();
  context_.out = {};
  return status;
}

Effects Coordinator::OnRequest(LinkId link, v1::Request request, TimePoint now) {
  context_.now = now;
  Call call{.id = {link, request.id()}, .since = now};
  if (request.timeout_ms() != 0) call.deadline = now + FromMilliseconds(request.timeout_ms());
  call.request = std::move(request);
  if (call.request.has_withdraw()) {
    Withdraw({link, call.request.withdraw()});
  } else if (const Status status = CheckSizes(call.request); !status.ok()) {
    context_.Refuse(call.id, status);
  } else if (context_.held.contains(call.id)) {
    context_.out.close.push_back(link);  // A request is repeated only on a new link.
  } else {
    Serve(std::move(call));
  }
  return std::exchange(context_.out, {});
}

void Coordinator::Serve(Call call) {
  const v1::Request& request = call.request;
  if (context_.held.size() >= kHeldMax && !request.has_heartbeat() && !request.has_leave()) {
    return context_.Refuse(call.id,
                           Error(StatusCode::kResourceExhausted, kHeldMax, " calls are waiting"));
  }
  if (request.has_join()) return joins_.Join(std::move(call));
  if (std::optional<v1::Reply> refusal = members_.Identify(call)) {
    return context_.Answer(call.id, *std::move(refusal));
  }
  const Record::Run& run = context_.state().run();
  if (run.has_failure() && !OutlivesFailure(call))
    return context_.Answer(call.id, Failed(run.failure()));
  if (request.has_key()) return keys_.Serve(std::move(call));
  if (request.has_watch() && !call.space) {
    const v1::Request::Watch& watch = request.watch();
    const bool is_current = watch.has_version() && watch.version() == context_.state().version();
    return is_current ? context_.Hold(std::move(call)) : context_.Answer(call.id, States());
  }
  if (call.incarnation != 0 && request.has_heartbeat()) return members_.Heartbeat(call);
  if (call.incarnation != 0 && request.has_leave()) return members_.Leave(call);
  if (call.task) return ServeTask(std::move(call));
  context_.Refuse(call.id, InvalidArgument("only a task may make request ", request.kind_case()));
}

void Coordinator::ServeTask(Call call) {
  const v1::Request& request = call.request;
  if (request.has_barrier()) return barriers_.Serve(std::move(call));
  if (request.has_wait_for_all()) return joins_.WaitForAll(std::move(call));
  if (request.has_report()) return members_.Report(call);
  if (request.has_preempt()) return Preempt(context_, call);
  if (request.has_vote()) return Vote(context_, std::move(call));
  if (call.through_gateway() && request.has_await_failure()) return context_.Hold(std::move(call));
  if (call.through_gateway() && request.has_connection_lost()) {
    members_.OnConnectionLost(call.incarnation);
    return context_.Answer(call.id);
  }
  context_.Refuse(call.id,
                  InvalidArgument("the coordinator did not expect request ", request.kind_case()));
}

void Coordinator::Withdraw(CallId id) {
  const auto call = context_.held.extract(id);
  if (call && call.mapped().request.has_barrier()) barriers_.Withdraw(call.mapped());
}

v1::Reply Coordinator::States() const {
  v1::Reply reply;
  reply.set_version(context_.state().version());
  for (uint32_t task = 0; task < context_.tasks().size(); ++task)
    *reply.add_tasks() = context_.StatusOf(task);
  return reply;
}

Effects Coordinator::OnClosed(LinkId link, TimePoint now) {
  context_.now = now;
  if (const auto bound = context_.bound.find(link); bound != context_.bound.end()) {
    members_.OnConnectionLost(bound->second);
  }
  // Withdraw the link's calls. The agent may be dead, and if not, it will repeat them.
  for (auto call = context_.held.lower_bound({link, 0});
       call != context_.held.end() && call->first.link == link;) {
    Withdraw(call++->first);
  }
  context_.Drop(link);
  return std::exchange(context_.out, {});
}

Effects Coordinator::OnTick(TimePoint now) {
  context_.now = now;
  members_.OnTick();
  joins_.OnTick();
  barriers_.OnTick();
  CountVotes(context_);
  // Watches are answered here, so that many changes at once cost each watcher one list.
  const uint64_t version = context_.state().version();
  const auto is_behind = [&](const Call& call) {
    return call.request.has_watch() && call.request.watch().version() != version;
  };
  if (std::exchange(version_at_tick_, version) != version &&
      std::ranges::any_of(context_.held, is_behind,
                          [](const auto& entry) -> auto& { return entry.second; })) {
    context_.AnswerAll(is_behind, States());
  }
  wait_reporter_.OnTick();
  keys_.DropStaleReaders();
  return std::exchange(context_.out, {});
}

void Coordinator::Describe(TimePoint now, v1::RunStatus& run) const {
  const State& state = context_.state();
  for (uint32_t task = 0; task < context_.tasks().size(); ++task)
    ReportTask(context_, task, now, *run.add_tasks());
  for (const Barriers::Waiting& open : barriers_.Oldest(kReportedBarriersMax)) {
    v1::RunStatus::Barrier& barrier = *run.add_barriers();
    const bool is_named = open.key.first == v1::Request::Barrier::STRICT;
    barrier.set_name(is_named ? Cut(open.key.second) : coordination::Describe(open.key));
    barrier.set_open_seconds(Seconds(now - open.opened));
    barrier.set_arrived(open.arrived);
    const std::vector<uint32_t> missing = barriers_.Missing(open.key);
    barrier.set_missing_count(missing.size());
    for (size_t i = 0; i < std::min(missing.size(), kMissingMax); ++i)
      barrier.add_missing(context_.tasks()[missing[i]].ToString());
  }
  run.set_keys(static_cast<double>(state.key_count()));
  run.set_store_bytes(static_cast<double>(state.key_bytes()));
  run.set_error(Cut(state.run().failure().message()));
  run.set_clients(state.sessions().size());
  run.set_joins(static_cast<double>(context_.joins));
}

}  // namespace headrace::coordination
