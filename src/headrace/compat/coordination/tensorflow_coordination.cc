// The dialect of TensorFlow: /tensorflow.CoordinationService/.
//
// The coordinator never dials a worker. One that does not poll hears of a failure in the answer to
// its next heartbeat.
#include <set>

#include "headrace/compat/coordination/coordination_calls.h"

namespace headrace::compat {
namespace {

using Tf = stock::Tensorflow;

constexpr Duration kTensorFlowTimeout = std::chrono::seconds(10);

v1::Task TaskOf(const Tf::Task& task) {
  return coordination::ToTask({task.job(), static_cast<uint32_t>(task.index())});
}

void SetTask(Tf::Task& target, const v1::Task& task) {
  target.set_job(task.job());
  target.set_index(static_cast<int32_t>(task.index()));
}

Tasks TasksOf(const google::protobuf::RepeatedPtrField<Tf::Task>& given) {
  Tasks tasks;
  for (const Tf::Task& task : given) tasks.push_back(TaskOf(task));
  return tasks;
}

Caller CallerOf(const Tf::Task& task, uint64_t incarnation = 0) {
  Caller caller;
  *caller.mutable_task() = TaskOf(task);
  caller.set_incarnation(incarnation);
  return caller;
}

Translation States(int64_t version, std::function<bool(const v1::Task&)> is_wanted) {
  Translation translation = Watch({}, version);
  translation.respond = [is_wanted = std::move(is_wanted)](const v1::Reply& reply) {
    Tf::StatesResponse response;
    response.set_version(static_cast<int64_t>(reply.version()));
    for (const v1::TaskStatus& status : reply.tasks()) {
      if (!is_wanted(status.task())) continue;
      Tf::StatesResponse::State& state = *response.add_states();
      SetTask(*state.mutable_task(), status.task());
      Describe(status, state);
    }
    return response.SerializeAsString();
  };
  return translation;
}

StatusOr<Translation> OfTasks(const std::string& method, const rpc::UnaryCall& call) {
  HR_ASSIGN_OR_RETURN(const auto request, Parse<Tf::OfTasks>(call));
  if (method == "GetTaskState") {
    std::set<TaskName> wanted;
    for (const v1::Task& task : TasksOf(request.tasks())) wanted.insert(coordination::NameOf(task));
    return States(
        -1, [wanted](const v1::Task& task) { return wanted.contains(coordination::NameOf(task)); });
  }
  if (request.tasks_size() != 1) return InvalidArgument("the request names no task");
  const Caller caller = CallerOf(request.tasks(0));
  return method == "PollForError" ? Poll(caller) : Leave(caller);
}

StatusOr<Translation> GetAliveTasks(const rpc::UnaryCall& call) {
  HR_ASSIGN_OR_RETURN(const auto request, Parse<Tf::Alive>(call));
  Translation translation = AgreeOnAlive(CallerOf(request.task()), TasksOf(request.members()));
  translation.respond = [](const v1::Reply& reply) {
    Tf::AliveResponse response;
    for (const v1::TaskStatus& status : reply.tasks()) {
      SetTask(*response.add_tasks(), status.task());
      response.add_incarnations(status.incarnation());
    }
    return response.SerializeAsString();
  };
  return translation;
}

}  // namespace

StatusOr<Translation> TranslateTensorflow(const std::string& method, const rpc::UnaryCall& call) {
  if (method == "RegisterTask" || method == "WaitForAllTasks") {
    HR_ASSIGN_OR_RETURN(const auto request, Parse<Tf::Register>(call));
    const Caller caller = CallerOf(request.task(), request.incarnation());
    if (method == "WaitForAllTasks") return WaitForAll(caller, call, request.devices());
    return Register(caller, call, request.task().recoverable(), kTensorFlowTimeout);
  }
  if (method == "Heartbeat") {
    HR_ASSIGN_OR_RETURN(const auto request, Parse<Tf::Heartbeat>(call));
    return Heartbeat(CallerOf(request.task(), request.incarnation()), call);
  }
  if (method == "PollForError" || method == "ShutdownTask" || method == "ResetTask" ||
      method == "GetTaskState") {
    return OfTasks(method, call);
  }
  if (method == "GetAliveTasks") return GetAliveTasks(call);
  if (method == "Barrier") {
    HR_ASSIGN_OR_RETURN(const auto request, Parse<Tf::Barrier>(call));
    return Barrier(CallerOf(request.task()), request.name(), request.counter(),
                   TasksOf(request.members()), request.timeout_ms());
  }
  if (method == "CancelBarrier") {
    HR_ASSIGN_OR_RETURN(const auto request, Parse<Tf::CancelBarrier>(call));
    return CancelBarrier(CallerOf(request.task()), request.name(), request.counter());
  }
  if (method == "ReportErrorToService") {
    HR_ASSIGN_OR_RETURN(const auto request, Parse<Tf::Report>(call));
    v1::Request report = RequestOf(CallerOf(request.task()));
    report.mutable_report()->set_code(request.code());
    report.mutable_report()->set_message(request.message());
    return Translation{{std::move(report)}};
  }
  if (method == "InsertKeyValue") {
    HR_ASSIGN_OR_RETURN(const auto request, Parse<Tf::Insert>(call));
    return Insert({}, request.pair(), request.overwrite());
  }
  HR_ASSIGN_OR_RETURN(const auto request, Parse<Tf::OfKey>(call));
  if (method == "WatchJobState") {
    return States(request.number(),
                  [job = request.key()](const v1::Task& task) { return task.job() == job; });
  }
  if (auto translation = UseKey(method, {}, request.key(), request.number()))
    return *std::move(translation);
  return Error(StatusCode::kUnimplemented, "there is no method ", Quoted(method));
}

}  // namespace headrace::compat
