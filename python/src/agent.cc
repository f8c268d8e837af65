#include "headrace/coordination/agent/agent.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "blocking.h"
#include "headrace/base/log.h"
#include "headrace/coordination/agent/process_exit.h"
#include "threads.h"

namespace headrace::python {
namespace {

using namespace nb::literals;
using Native = coordination::Agent;
using Name = std::pair<std::string, uint32_t>;

Name NameOf(const v1::Task& task) { return {task.job(), task.index()}; }

// Arguments, as the native agent takes them.
std::string ToNative(const nb::bytes& bytes) { return Raw(bytes); }
int64_t ToNative(int64_t number) { return number; }

std::vector<TaskName> ToNative(const std::vector<Name>& names) {
  std::vector<TaskName> tasks;
  tasks.reserve(names.size());
  for (const auto& [job, index] : names) tasks.push_back({job, index});
  return tasks;
}

// Results that are OK, as Python takes them.
void ToResult(const Status& /*status*/) {}
bool ToResult(const StatusOr<bool>& flag) { return *flag; }
int64_t ToResult(const StatusOr<int64_t>& number) { return *number; }
nb::bytes ToResult(const StatusOr<std::string>& raw) { return Bytes(*raw); }

nb::object ToResult(const std::optional<std::string>& raw) {
  return raw ? nb::object(Bytes(*raw)) : nb::none();
}
nb::object ToResult(const StatusOr<std::optional<std::string>>& raw) { return ToResult(*raw); }

nb::object ToException(const Status& status) {
  const v1::Failure failure = coordination::FailureOf(status);
  nb::list missing;
  for (const v1::Task& task : failure.missing()) missing.append(NameOf(task));
  const auto culprit =
      failure.has_culprit() ? std::optional(NameOf(failure.culprit())) : std::nullopt;
  return CallErrors("from_failure", failure.code(), Bytes(failure.message()), missing, culprit);
}

// One thread reads for all of a process's agents and stores. Needs the GIL.
std::shared_ptr<rpc::TcpLoop> SharedLoop() {
  static auto* const by_process = new std::map<pid_t, std::weak_ptr<rpc::TcpLoop>>();
  std::weak_ptr<rpc::TcpLoop>& known = (*by_process)[::getpid()];
  std::shared_ptr<rpc::TcpLoop> loop = known.lock();
  if (!loop) known = loop = Unwrap(rpc::TcpLoop::Make());
  return loop;
}

class Agent {
 public:
  Agent(const std::string& address, const rpc::Credentials& credentials,
        const std::optional<Name>& task, const nb::bytes& space,
        const std::vector<std::string>& devices, bool wait_for_all, bool recoverable,
        double stall_timeout, double outage_max, Timeout seconds)
      : agent_(
            Join(address, credentials,
                 {.task = task ? std::optional(TaskName{task->first, task->second}) : std::nullopt,
                  .space = Raw(space),
                  .devices = devices,
                  .wait_for_all = wait_for_all,
                  .recoverable = recoverable,
                  .stall_timeout = FromSeconds(stall_timeout),
                  .outage_max = FromSeconds(outage_max),
                  // The program may be blocked in a collective, and never make another call.
                  .on_error = [](const Status& error) { Log(LogLevel::kWarning, Message(error)); }},
                 seconds),
            "an Agent or a Store") {}

  // Calls one of the native agent's methods, whose last parameter is a Wait.
  template <typename Method, typename... Arguments>
  auto Call(Timeout seconds, Method method, Arguments... arguments) {
    const Callers::Inside inside(callers_);
    return Block(seconds, ToException, [&, agent = get()](const Wait& wait) {
      return (agent->*method)(std::move(arguments)..., wait);
    });
  }

  nb::object AwaitError() {
    const Callers::Inside inside(callers_);
    const Status error = WithoutGil([agent = get()] { return agent->AwaitError(); });
    return error.code() == StatusCode::kCancelled ? nb::none() : ToException(error);
  }

  void Close(const std::optional<nb::bytes>& error) {
    const Status status = error ? Error(StatusCode::kUnknown, Raw(*error)) : Status();
    WithoutGil([&, agent = get()] {
      agent->Close(status);
      callers_.AwaitNone();
    });
  }

  void CloseAtExit() {
    WithoutGil([&, agent = get()] {
      agent->CloseAtExit();
      callers_.AwaitNone();
    });
  }

  Native* get() const { return agent_.operator->(); }

 private:
  static std::unique_ptr<Native> Join(const std::string& address,
                                      const rpc::Credentials& credentials,
                                      const Native::Options& options, Timeout seconds) {
    auto client =
        Unwrap(coordination::TcpClient(Unwrap(Locator::Parse(address)), credentials, SharedLoop()));
    return *Block(seconds, ToException,
                  [&](const Wait& wait) { return Native::Join(options, std::move(client), wait); });
  }

  Unforkable<Native> agent_;
  Callers callers_;
};

// The binding of a native method, for which Python passes these arguments and then a timeout.
template <typename... Arguments, typename Method>
auto Forward(Method method) {
  return [method](Agent& self, const Arguments&... arguments, Timeout seconds) {
    return ToResult(self.Call(seconds, method, ToNative(arguments)...));
  };
}

nb::tuple Watch(Agent& self, std::optional<uint64_t> version, Timeout seconds) {
  const Native::States states = *self.Call(seconds, &Native::Watch, version);
  nb::list tasks;
  for (const v1::TaskStatus& status : states.tasks) {
    const auto step = status.has_step() ? std::optional(status.step()) : std::nullopt;
    tasks.append(nb::make_tuple(NameOf(status.task()), v1::TaskStatus::State_Name(status.state()),
                                Bytes(status.host()), step, Bytes(status.failure().message())));
  }
  return nb::make_tuple(states.version, tasks);
}

void BindKeys(nb::class_<Agent>& agent) {
  const auto timeout = "timeout"_a.none();
  agent.def("set", Forward<nb::bytes, nb::bytes>(&Native::Set), "key"_a, "value"_a, timeout)
      .def("append", Forward<nb::bytes, nb::bytes>(&Native::Append), "key"_a, "value"_a, timeout)
      .def("get", Forward<nb::bytes>(&Native::Get), "key"_a, timeout)
      .def("try_get", Forward<nb::bytes>(&Native::TryGet), "key"_a, timeout)
      .def("pop", Forward<nb::bytes>(&Native::Pop), "key"_a, timeout)
      .def("add", Forward<nb::bytes, int64_t>(&Native::Add), "key"_a, "amount"_a, timeout)
      .def(
          "compare_and_set",
          [](Agent& self, const nb::bytes& key, const std::optional<nb::bytes>& expected,
             const nb::bytes& value, Timeout seconds) {
            const auto raw = expected ? std::optional(Raw(*expected)) : std::nullopt;
            const Native::Swap swap =
                *self.Call(seconds, &Native::CompareAndSet, Raw(key), raw, Raw(value));
            return nb::make_tuple(swap.done, ToResult(swap.found));
          },
          "key"_a, "expected"_a.none(), "value"_a, timeout)
      .def("delete", Forward<nb::bytes>(&Native::Delete), "key"_a, timeout)
      .def(
          "entries",
          [](Agent& self, const nb::bytes& directory, bool keys_only, Timeout seconds) {
            const auto entries = self.Call(seconds, &Native::List, Raw(directory), keys_only);
            nb::dict found;
            for (const auto& [key, value] : *entries) found[Bytes(key)] = Bytes(value);
            return found;
          },
          "directory"_a, "keys_only"_a, timeout);
}

}  // namespace

void BindAgent(nb::module_& module) {
  const auto timeout = "timeout"_a.none();
  nb::class_<Agent> agent(module, "Agent");
  BindKeys(agent);
  agent
      .def(nb::init<const std::string&, const rpc::Credentials&, const std::optional<Name>&,
                    const nb::bytes&, const std::vector<std::string>&, bool, bool, double, double,
                    Timeout>(),
           "address"_a, "credentials"_a, "task"_a.none(), "space"_a, "devices"_a, "wait_for_all"_a,
           "recoverable"_a, "stall_timeout"_a, "outage_max"_a, timeout)
      .def_prop_ro("job_size", [](Agent& self) { return self.get()->job_size(); })
      .def_prop_ro("rejoined", [](Agent& self) { return self.get()->rejoined(); })
      .def(
          "devices",
          [](Agent& self, Timeout seconds) {
            const auto all = self.Call(seconds, &Native::Devices);
            nb::dict devices;
            for (const auto& [task, items] : *all) {
              nb::list names;
              for (const std::string& item : items) names.append(Bytes(item));
              devices[nb::make_tuple(task.job, task.index)] = names;
            }
            return devices;
          },
          timeout)
      .def("barrier", Forward<nb::bytes, std::vector<Name>>(&Native::Barrier), "name"_a,
           "members"_a, timeout)
      .def("cancel_barrier", Forward<nb::bytes>(&Native::CancelBarrier), "name"_a, timeout)
      .def(
          "agree_on_alive",
          [](Agent& self, const std::vector<Name>& members, Timeout seconds) {
            const auto tasks = self.Call(seconds, &Native::AgreeOnAlive, ToNative(members));
            nb::list alive;
            for (const TaskName& task : *tasks) alive.append(Name(task.job, task.index));
            return alive;
          },
          "members"_a, timeout)
      .def("watch", &Watch, "version"_a.none(), timeout)
      .def("progress",
           [](Agent& self, int64_t step) {
             if (const Status status = self.get()->Progress(step); !status.ok())
               Raise(ToException(status));
           })
      .def("notify_preemption", [](Agent& self) { self.get()->NotifyPreemption(); })
      .def("should_checkpoint", Forward<int64_t>(&Native::ShouldCheckpoint), "step"_a, timeout)
      .def("shutdown", Forward<>(&Native::Shutdown), timeout)
      .def("await_error", &Agent::AwaitError)
      .def("close", &Agent::Close, "error"_a.none())
      .def("close_at_exit", &Agent::CloseAtExit)
      .def_static("end_tasks",
                  [](int status) { WithoutGil([&] { coordination::EndTasks(status); }); });
}

}  // namespace headrace::python
