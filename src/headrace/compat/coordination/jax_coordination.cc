// The dialect of JAX 0.10.2: /xla.coordination.CoordinationService/.
#include "headrace/compat/coordination/coordination_calls.h"

namespace headrace::compat {
namespace {

using stock::Jax;

// JAX's default. Its first heartbeat, which tells the real one, comes only after half of that.
constexpr Duration kJaxTimeout = std::chrono::seconds(100);

struct Dialect {
  v1::Task TaskOf(int32_t index) const {
    return coordination::ToTask({job, static_cast<uint32_t>(index)});
  }

  Tasks TasksOf(const google::protobuf::RepeatedField<int32_t>& indices) const {
    Tasks tasks;
    for (int32_t index : indices) tasks.push_back(TaskOf(index));
    return tasks;
  }

  template <typename Request>
  static Caller Anyone(const Request& request) {
    Caller caller;
    caller.set_run(request.incarnations().run());
    return caller;
  }

  template <typename Request>
  Caller CallerOf(const Request& request) const {
    Caller caller = Anyone(request);
    *caller.mutable_task() = TaskOf(request.task());
    caller.set_incarnation(request.incarnations().task());
    return caller;
  }

  // Registration is not answered until all tasks are there.
  StatusOr<Translation> RegisterTask() const {
    HR_ASSIGN_OR_RETURN(const auto request, Parse<Jax::Register>(call));
    Caller caller;
    *caller.mutable_task() = TaskOf(request.task());
    caller.set_incarnation(request.incarnation());
    Translation translation = WaitForAll(caller, call, {});
    translation.steps.insert(translation.steps.begin(),
                             Register(caller, call, false, kJaxTimeout).steps[0]);
    return translation;
  }

  StatusOr<Translation> OfTasks(const std::string& method) const {
    HR_ASSIGN_OR_RETURN(const auto request, Parse<Jax::OfTasks>(call));
    const Caller caller = CallerOf(request);
    if (method == "PollForError") return Poll(caller);
    if (method == "ShutdownTask") {
      v1::Request barrier = RequestOf(caller);
      barrier.mutable_barrier()->set_kind(v1::Request::Barrier::SHUTDOWN);
      barrier.set_timeout_ms(TimeoutMillisecondsOf(call));
      return Translation{.steps = {barrier, Leave(caller).steps[0]}, .detects_disconnect = true};
    }
    Translation translation = AgreeOnAlive(caller, TasksOf(request.members()));
    translation.respond = [](const v1::Reply& reply) {
      Jax::AliveResponse response;
      for (const v1::TaskStatus& status : reply.tasks()) {
        response.add_tasks(static_cast<int32_t>(status.task().index()));
        response.add_incarnations(status.incarnation());
      }
      return response.SerializeAsString();
    };
    return translation;
  }

  StatusOr<Translation> WatchTasks() const {
    HR_ASSIGN_OR_RETURN(const auto request, Parse<Jax::Watch>(call));
    Translation translation = Watch(Anyone(request), request.version());
    translation.respond = [own = job](const v1::Reply& reply) {
      Jax::StatesResponse response;
      response.set_version(static_cast<int64_t>(reply.version()));
      for (const v1::TaskStatus& status : reply.tasks()) {
        if (status.task().job() != own) continue;
        Jax::StatesResponse::State& state = *response.add_states();
        state.set_task(static_cast<int32_t>(status.task().index()));
        Describe(status, state);
      }
      return response.SerializeAsString();
    };
    return translation;
  }

  const rpc::UnaryCall& call;
  const std::string& job;
};

}  // namespace

StatusOr<Translation> TranslateJax(const std::string& method, const rpc::UnaryCall& call,
                                   const std::string& job) {
  const Dialect jax{call, job};
  if (method == "RegisterTask") return jax.RegisterTask();
  if (method == "WatchTasks") return jax.WatchTasks();
  if (method == "PollForError" || method == "ShutdownTask" || method == "GetAliveTasks")
    return jax.OfTasks(method);
  if (method == "Heartbeat") {
    HR_ASSIGN_OR_RETURN(const auto request, Parse<Jax::Heartbeat>(call));
    Caller caller = jax.CallerOf(request);
    caller.set_incarnation(request.incarnation());
    return Heartbeat(caller, call);
  }
  if (method == "Barrier") {
    HR_ASSIGN_OR_RETURN(const auto request, Parse<Jax::Barrier>(call));
    return Barrier(jax.CallerOf(request), request.name(), request.counter(),
                   jax.TasksOf(request.members()), request.timeout_ms());
  }
  if (method == "CancelBarrier") {
    HR_ASSIGN_OR_RETURN(const auto request, Parse<Jax::CancelBarrier>(call));
    return CancelBarrier(jax.CallerOf(request), request.name(), request.counter());
  }
  if (method == "InsertKeyValue") {
    HR_ASSIGN_OR_RETURN(const auto request, Parse<Jax::Insert>(call));
    // JAX's rank 0 inserts this key again when it rejoins.
    const bool is_topology = request.pair().key().find("global_topology") != std::string::npos;
    return Insert(Dialect::Anyone(request), request.pair(), request.overwrite() || is_topology);
  }
  HR_ASSIGN_OR_RETURN(const auto request, Parse<Jax::OfKey>(call));
  if (auto translation =
          UseKey(method, Dialect::Anyone(request), request.key(), request.increment())) {
    return *std::move(translation);
  }
  return Error(StatusCode::kUnimplemented, "there is no method ", Quoted(method));
}

}  // namespace headrace::compat
