#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <stop_token>

#include "headrace/compat/tf_data/gateway/wire.h"
#include "headrace/service/worker/job_process.h"
#include "headrace/service/worker/job_runner.h"

namespace headrace::compat::tf_data {

// An element, encoded as a response to GetElement, and its lane's positions around it.
struct Item {
  rpc::Payload response;
  Position before;
  Position after;
};

// How many of a lane's outputs lie before a position.
inline uint64_t CountBefore(const Position& position) { return position.empty() ? 0 : position[0]; }
inline uint64_t CountBefore(const v1::Position& position) {
  return position.words().empty() ? 0 : position.words(0);
}

// One lane's next responses. In the gateway, a position is the number of the lane's outputs so far,
// followed by the words of the plan's own lane position, if it has one.
struct EncodedChunk {
  std::vector<Item> items;
  Position next;
  std::optional<Status> end;  // Set if the lane ends here: OK, or the error that ended it.
};

// Runs a task group's job: on the worker's threads, or in a JobProcess if it has Python stages. A
// process that dies is replaced. Used on the worker's event loop.
class TaskGroupJob {
 public:
  // Computes one chunk at a time. Destroying it cancels that chunk. It must not outlive its job.
  class Lane {
   public:
    Lane(TaskGroupJob& job, v1::LaneRef ref, uint32_t width);
    Lane(const Lane&) = delete;
    ~Lane();

    // The job must be loaded. `done` is called later, on the loop.
    void Compute(Position from, uint64_t count_max, std::function<void(EncodedChunk)> done);

   private:
    friend class TaskGroupJob;

    void Ask();
    // Calls `make` and encodes its result on a worker thread, and then calls `done_` on the loop.
    void Finish(std::function<service::LaneResult()> make);

    TaskGroupJob& job_;
    const v1::LaneRef ref_;
    const uint32_t width_;
    std::stop_source stop_;
    std::shared_ptr<service::LaneRunner> runner_;
    Position from_;
    std::function<void(EncodedChunk)> done_;
    service::LinkId link_ = service::LinkId::kNone;  // To the process.
    std::optional<service::LaneWork> asked_;         // The request that is open there.
    int crashes_ = 0;                                // During that request.
  };

  // Borrows `worker`. `on_loaded` is called on the loop.
  TaskGroupJob(service::WorkerContext& worker, const v1::Job& job, std::vector<Element> constants,
               std::function<void()> on_loaded);
  TaskGroupJob(const TaskGroupJob&) = delete;
  ~TaskGroupJob() { stop_.request_stop(); }

  void OnTick(TimePoint now);

  const std::optional<Status>& loaded() const { return loaded_; }
  uint64_t number() const { return context_ ? context_->number : 0; }

 private:
  void StartProcess();
  void OnLoaded(const Status& status);
  void OnProcessEnd(const Status& reason);

  service::WorkerContext& worker_;
  const std::function<void()> on_loaded_;
  std::stop_source stop_;
  std::optional<Status> loaded_;
  Plan plan_;
  std::set<Lane*> lanes_;
  std::optional<service::JobContext> context_;
  // The rest is for a job with a process.
  service::Packet load_;
  std::optional<service::JobProcess> process_;
  bool is_ready_ = false;
  int crashes_while_loading_ = 0;
};

}  // namespace headrace::compat::tf_data
