#include "headrace/coordination/agent/process_exit.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>
#include <mutex>
#include <vector>

#include "headrace/coordination/wire.h"

namespace headrace::coordination {
namespace {

constexpr size_t kClosedTasksMax = 16;
constexpr Duration kReportTime = std::chrono::seconds(2);

struct Tasks {
  const pid_t process = ::getpid();
  std::mutex mutex;
  // Guarded by the mutex.
  std::vector<std::shared_ptr<TaskAtExit>> kept;
  size_t size_after_cleanup = 0;
};

// A forked child has its own, and leaves its parent's alone.
Tasks& TasksOfThisProcess() {
  static std::atomic<Tasks*> known = nullptr;
  Tasks* tasks = known;
  if (tasks && tasks->process == ::getpid()) return *tasks;
  auto fresh = std::make_unique<Tasks>();
  return known.compare_exchange_strong(tasks, fresh.get()) ? *fresh.release() : *tasks;
}

// One try: a coordinator that has gone must not hold up the exit.
class Attempt final : public rpc::StreamEvents {
 public:
  void OnFrame(rpc::Frame /*frame*/) override { OnClosed({}); }
  void OnClosed(const Status& /*reason*/) override {
    if (!is_over_.exchange(true)) promise_.set_value();
  }
  void Await(TimePoint until) const { over_.wait_until(until); }

 private:
  std::atomic<bool> is_over_ = false;
  std::promise<void> promise_;
  std::future<void> over_ = promise_.get_future();
};

void Send(const std::vector<TaskAtExit::LateReport>& reports) {
  struct Sent {
    Client client;
    std::shared_ptr<Attempt> attempt = std::make_shared<Attempt>();
    rpc::StreamPtr stream = client.dial(attempt);
  };
  std::vector<Sent> all;
  for (const TaskAtExit::LateReport& report : reports) {
    StatusOr<Client> client = report.connect();
    if (client.ok())
      all.emplace_back(Sent{*std::move(client)}).stream->Send(ToFrame(report.request));
  }
  const TimePoint deadline = Clock::now() + kReportTime;
  for (const Sent& sent : all) {
    sent.attempt->Await(deadline);
    sent.stream->Close(Unavailable("the process has ended"));
  }
}

}  // namespace

void KeepUntilExit(std::shared_ptr<TaskAtExit> task) {
  Tasks& tasks = TasksOfThisProcess();
  std::unique_lock lock(tasks.mutex);
  if (tasks.kept.size() >= 2 * tasks.size_after_cleanup + kClosedTasksMax) {
    size_t closed = std::ranges::count_if(tasks.kept, &TaskAtExit::closed);
    std::erase_if(tasks.kept, [&](const auto& each) {
      if (closed <= kClosedTasksMax || !each->closed()) return false;
      --closed;
      return true;
    });
    tasks.size_after_cleanup = tasks.kept.size();
  }
  tasks.kept.push_back(std::move(task));
  lock.unlock();
  // Registered on every join, so that it runs before the exit handlers of libraries that the join
  // has initialised.
  ::on_exit([](int status, void*) { EndTasks(status); }, nullptr);
}

void EndTasks(int exit_status) {
  Tasks& tasks = TasksOfThisProcess();
  std::unique_lock lock(tasks.mutex);
  const std::vector<std::shared_ptr<TaskAtExit>> ending = std::exchange(tasks.kept, {});
  lock.unlock();
  const int status = exit_status & 0xff;  // As its parent sees it.
  const Status error = status == 0
                           ? Status()
                           : Error(StatusCode::kUnknown, "its process exited with status ", status);
  std::vector<TaskAtExit::LateReport> reports;
  for (const std::shared_ptr<TaskAtExit>& task : ending) {
    if (auto report = task->End(error)) reports.push_back(*std::move(report));
  }
  Send(reports);
}

}  // namespace headrace::coordination
