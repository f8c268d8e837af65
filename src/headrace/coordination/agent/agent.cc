#include "headrace/coordination/agent/agent.h"

#include <unistd.h>

#include "headrace/base/log.h"
#include "headrace/base/ticker.h"
#include "headrace/cluster/address.h"
#include "headrace/coordination/agent/coordinator_link.h"
#include "headrace/coordination/agent/process_exit.h"
#include "headrace/coordination/wire.h"
#include "headrace/rpc/locate.h"

namespace headrace::coordination {
namespace {

using Kind = v1::Request::Barrier;
using Operation = v1::Request::KeyOperation;

constexpr Duration kSlice = std::chrono::milliseconds(50);
constexpr Duration kLeaveTime = std::chrono::seconds(3);
// A process may hang while it ends, and the others must not wait for it then.
constexpr Duration kExitTime = std::chrono::seconds(10);

Status Interrupted() { return Error(StatusCode::kCancelled, "the call was interrupted"); }

v1::Request JoinRequest(const Agent::Options& options) {
  v1::Request request;
  v1::Request::Join& join = *request.mutable_join();
  join.set_space(options.space);
  if (options.task) *join.mutable_task() = ToTask(*options.task);
  join.set_host(absl::StrCat(HostName(), ", pid ", ::getpid()));
  join.set_recoverable(options.recoverable);
  join.mutable_devices()->mutable_items()->Assign(options.devices.begin(), options.devices.end());
  join.set_will_wait(options.wait_for_all);
  join.set_stall_timeout_ms(ToMilliseconds(options.stall_timeout));
  return request;
}

v1::Request BarrierRequest(Kind::Kind kind, const std::string& name,
                           const std::vector<TaskName>& members) {
  v1::Request request;
  request.mutable_barrier()->set_kind(kind);
  for (const TaskName& member : members) *request.mutable_barrier()->add_members() = ToTask(member);
  request.mutable_barrier()->set_name(kind == Kind::ALIVE ? NameOfSet(request.barrier().members())
                                                          : name);
  return request;
}

v1::Request KeyRequest(Operation::Kind kind, std::string key, std::string value = "") {
  v1::Request request;
  request.mutable_key()->set_kind(kind);
  request.mutable_key()->set_key(std::move(key));
  request.mutable_key()->set_value(std::move(value));
  return request;
}

std::optional<std::string> ValueOf(v1::Reply& reply) {
  return reply.has_value() ? std::optional(std::move(*reply.mutable_value())) : std::nullopt;
}

}  // namespace

// Runs the link's ticker, and leaves the run. For a task, it may outlive the Agent, until exit.
class Agent::LinkRunner final : public TaskAtExit {
 public:
  LinkRunner(std::shared_ptr<CoordinatorLink> link, Client client, bool is_task,
             Environment& environment)
      : link_(std::move(link)), reconnect_(std::move(client.again)), is_task_(is_task) {
    ticker_.emplace(
        "headrace-agent", kTick,
        [link = link_, dial = std::move(client.dial)] { link->Tick(dial); }, environment);
  }

  void Close(const Status& error) {
    std::lock_guard lock(mutex_);
    if (!ticker_) return;
    v1::Request final_request;
    final_request.mutable_leave();
    if (!error.ok()) *final_request.mutable_report() = FailureOf(error);
    const bool was_member = is_task_ && link_->state() == CoordinatorLink::State::kMember;
    const std::optional<v1::Reply> reply =
        link_->Await(link_->Leave(std::move(final_request), kLeaveTime), Clock::now() + kLeaveTime);
    if (was_member && (!reply || absl::IsUnavailable(ToStatus(reply->failure())))) {
      Log(LogLevel::kWarning,
          "the coordinator has not heard this task leave, and may take it for dead");
    }
    link_->Close();
    ticker_.reset();
    closed_ = true;
  }

  // After a failure there is nothing to report, and on_error itself may be the caller of exit().
  std::optional<LateReport> End(const Status& error) override {
    const CoordinatorLink::State state = link_->state();
    if (state == CoordinatorLink::State::kMember) Close(error);
    if (state != CoordinatorLink::State::kLeft || error.ok()) return std::nullopt;
    return LateReport{reconnect_, link_->LateReport(error)};
  }

  bool closed() override { return closed_; }

 private:
  const std::shared_ptr<CoordinatorLink> link_;
  const std::function<StatusOr<Client>()> reconnect_;
  const bool is_task_;
  std::atomic<bool> closed_ = false;
  std::mutex mutex_;
  std::optional<Ticker> ticker_;  // Owns the client. Guarded by mutex_.
};

Agent::Agent(const CoordinatorLink::Options& options, Client client, Environment& environment)
    : link_(std::make_shared<CoordinatorLink>(options, environment)),
      runner_(std::make_shared<LinkRunner>(link_, std::move(client), options.join.has_task(),
                                           environment)) {}

StatusOr<std::unique_ptr<Agent>> Agent::Join(const Options& options, Client client,
                                             const Wait& wait, Environment& environment) {
  const TimePoint start = Clock::now();
  const v1::Request request = JoinRequest(options);
  HR_RETURN_IF_ERROR(CheckSizes(request));
  if (options.task) HR_RETURN_IF_ERROR(CheckJobName(options.task->job));
  const bool ends_with_process = options.task && client.again;
  const CoordinatorLink::Options link{client.name, request.join(), wait.timeout, options.outage_max,
                                      options.on_error};
  std::unique_ptr<Agent> agent(new Agent(link, std::move(client), environment));
  HR_ASSIGN_OR_RETURN(const v1::Reply reply, agent->Finish(agent->link_->join_request(), wait));
  agent->join_ = reply.joined();
  agent->join_.clear_counters();
  if (ends_with_process) KeepUntilExit(agent->runner_);
  if (!options.task || !options.wait_for_all) return agent;
  Wait rest = wait;
  if (rest.timeout) *rest.timeout -= Clock::now() - start;
  v1::Request wait_for_all;
  wait_for_all.mutable_wait_for_all();
  HR_RETURN_IF_ERROR(agent->Call(std::move(wait_for_all), rest).status());
  return agent;
}

StatusOr<v1::Reply> Agent::Finish(const CoordinatorLink::RequestPtr& pending, const Wait& wait) {
  while (true) {
    std::optional<v1::Reply> reply =
        link_->Await(pending, wait.go_on ? Clock::now() + kSlice : TimePoint::max());
    if (reply && reply->has_failure()) return ToStatus(reply->failure());
    if (reply) return *std::move(reply);
    if (wait.go_on && !wait.go_on()) {
      link_->Abandon(pending);
      return Interrupted();
    }
  }
}

StatusOr<v1::Reply> Agent::Call(v1::Request request, const Wait& wait) {
  HR_RETURN_IF_ERROR(CheckSizes(request));
  return Finish(link_->Start(std::move(request), wait.timeout), wait);
}

StatusOr<std::map<TaskName, std::vector<std::string>>> Agent::Devices(const Wait& wait) {
  v1::Request request;
  request.mutable_wait_for_all()->set_wants_devices(true);
  HR_ASSIGN_OR_RETURN(const v1::Reply reply, Call(std::move(request), wait));
  std::map<TaskName, std::vector<std::string>> devices;
  for (const v1::Devices& each : reply.devices()) {
    devices[NameOf(each.task())] = {each.items().begin(), each.items().end()};
  }
  return devices;
}

Status Agent::Barrier(const std::string& name, const std::vector<TaskName>& members,
                      const Wait& wait) {
  return Call(BarrierRequest(Kind::STRICT, name, members), wait).status();
}

Status Agent::CancelBarrier(const std::string& name, const Wait& wait) {
  v1::Request request = BarrierRequest(Kind::STRICT, name, {});
  request.mutable_barrier()->set_cancel(true);
  return Call(std::move(request), wait).status();
}

StatusOr<std::vector<TaskName>> Agent::AgreeOnAlive(const std::vector<TaskName>& members,
                                                    const Wait& wait) {
  HR_ASSIGN_OR_RETURN(const v1::Reply reply, Call(BarrierRequest(Kind::ALIVE, "", members), wait));
  std::vector<TaskName> alive;
  for (const v1::TaskStatus& status : reply.tasks()) alive.push_back(NameOf(status.task()));
  return alive;
}

StatusOr<Agent::States> Agent::Watch(std::optional<uint64_t> version, const Wait& wait) {
  v1::Request request;
  request.mutable_watch();
  if (version) request.mutable_watch()->set_version(*version);
  HR_ASSIGN_OR_RETURN(const v1::Reply reply, Call(std::move(request), wait));
  return States{reply.version(), {reply.tasks().begin(), reply.tasks().end()}};
}

Status Agent::Set(std::string key, std::string value, const Wait& wait) {
  return Call(KeyRequest(Operation::SET, std::move(key), std::move(value)), wait).status();
}

Status Agent::Append(std::string key, std::string value, const Wait& wait) {
  return Call(KeyRequest(Operation::APPEND, std::move(key), std::move(value)), wait).status();
}

StatusOr<std::string> Agent::Get(std::string key, const Wait& wait) {
  HR_ASSIGN_OR_RETURN(v1::Reply reply, Call(KeyRequest(Operation::GET, std::move(key)), wait));
  return std::move(*reply.mutable_value());
}

StatusOr<std::optional<std::string>> Agent::TryGet(std::string key, const Wait& wait) {
  HR_ASSIGN_OR_RETURN(v1::Reply reply, Call(KeyRequest(Operation::TRY_GET, std::move(key)), wait));
  return ValueOf(reply);
}

StatusOr<int64_t> Agent::Add(std::string key, int64_t amount, const Wait& wait) {
  v1::Request request = KeyRequest(Operation::ADD, std::move(key));
  request.mutable_key()->set_amount(amount);
  HR_ASSIGN_OR_RETURN(const v1::Reply reply, Call(std::move(request), wait));
  return reply.number();
}

StatusOr<Agent::Swap> Agent::CompareAndSet(std::string key, std::optional<std::string> expected,
                                           std::string value, const Wait& wait) {
  v1::Request request = KeyRequest(Operation::COMPARE_AND_SET, std::move(key), std::move(value));
  if (expected) request.mutable_key()->set_expected(*std::move(expected));
  HR_ASSIGN_OR_RETURN(v1::Reply reply, Call(std::move(request), wait));
  return Swap{reply.number() == 1, ValueOf(reply)};
}

StatusOr<std::optional<std::string>> Agent::Pop(std::string key, const Wait& wait) {
  HR_ASSIGN_OR_RETURN(v1::Reply reply, Call(KeyRequest(Operation::POP, std::move(key)), wait));
  return ValueOf(reply);
}

StatusOr<int64_t> Agent::Delete(std::string key, const Wait& wait) {
  HR_ASSIGN_OR_RETURN(const v1::Reply reply,
                      Call(KeyRequest(Operation::DELETE, std::move(key)), wait));
  return reply.number();
}

StatusOr<std::map<std::string, std::string>> Agent::List(std::string directory, bool keys_only,
                                                         const Wait& wait) {
  v1::Request request = KeyRequest(Operation::LIST, std::move(directory));
  request.mutable_key()->set_keys_only(keys_only);
  HR_ASSIGN_OR_RETURN(v1::Reply reply, Call(std::move(request), wait));
  std::map<std::string, std::string> entries;
  for (v1::Reply::Entry& entry : *reply.mutable_entries())
    entries[entry.key()] = std::move(*entry.mutable_value());
  return entries;
}

Status Agent::Progress(int64_t step) {
  link_->Progress(step);
  return link_->AwaitFailure(TimePoint());
}

StatusOr<bool> Agent::ShouldCheckpoint(int64_t step, const Wait& wait) {
  const TimePoint start = Clock::now();
  while (true) {
    HR_ASSIGN_OR_RETURN(const std::optional<bool> is_due,
                        link_->PassStep(step, Clock::now() + kSlice));
    if (is_due) return *is_due;
    if (wait.go_on && !wait.go_on()) return Interrupted();
    if (wait.timeout && Clock::now() - start > *wait.timeout) {
      return Error(StatusCode::kDeadlineExceeded,
                   "the tasks have not agreed on the step to checkpoint at");
    }
  }
}

Status Agent::Shutdown(const Wait& wait) {
  Status status = Call(BarrierRequest(Kind::SHUTDOWN, "", {}), wait).status();
  Close();
  return status;
}

void Agent::Close(const Status& error) { runner_->Close(error); }

void Agent::CloseAtExit() {
  if (closes_at_exit_.exchange(true)) return;
  link_->state() == CoordinatorLink::State::kMember ? link_->LeaveLater(kExitTime) : Close();
}

StatusOr<Client> TcpClient(const Locator& coordinator, const rpc::Credentials& credentials,
                           std::shared_ptr<rpc::TcpLoop> loop) {
  if (!loop) {
    HR_ASSIGN_OR_RETURN(loop, rpc::TcpLoop::Make());
  }
  auto dial = [loop = std::move(loop), credentials](const Address& address, rpc::EventsPtr events) {
    return loop->Dial(address, {credentials, kMethod}, std::move(events));
  };
  return Client{"the coordinator at " + coordinator.ToString(),
                rpc::DialLocated(coordinator, std::move(dial)),
                [coordinator, credentials] { return TcpClient(coordinator, credentials); }};
}

}  // namespace headrace::coordination
