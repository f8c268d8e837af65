#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "headrace/compat/tf_data/gateway/task_group_job.h"

namespace headrace::compat::tf_data {

// Computes one task group's lanes ahead of their clients. Used on the worker's event loop.
//
// It gives out only elements that it has reserved: a report has announced them, and the gateway has
// acknowledged that report. So the gateway knows how many elements a worker's death can repeat.
class PrefetchBuffer {
 public:
  // Consecutive elements of one lane: one for each coordinated consumer, or else one.
  struct Elements {
    std::vector<rpc::Payload> responses;
    gateway::Range range;
    Position after;
    std::vector<std::string> trainers;  // For a replay: the trainers that it is for. Empty: all.
  };

  // Borrows `worker`. `on_change` is called on the loop after the load and after each chunk.
  PrefetchBuffer(service::WorkerContext& worker, const gateway::Assignment::Setup& setup,
                 std::vector<Element> constants, std::function<void()> on_change);
  PrefetchBuffer(const PrefetchBuffer&) = delete;

  uint64_t job_number() const { return job_.number(); }
  // A lane's error, once all elements before it have been taken.
  const Status& failure() const { return failure_; }
  // Whether no further element can come without a new assignment.
  bool idle() const;
  bool unreserved() const { return unreserved_; }

  void OnAssignment(const gateway::Assignment& assignment);
  // None if nothing is ready. The caller must record the result in Deliveries.
  std::optional<Elements> Take();
  // Starts to compute in each lane that has room.
  void Refill();
  void OnTick(TimePoint now) { job_.OnTick(now); }

  // Whether the next report to the gateway should be sent at once.
  bool ShouldReport() const;
  void AddUpdates(gateway::Report& report);
  void OnReportAck();
  // While the gateway is down, elements are given out without reservations. Any call of this makes
  // the next report cover every lane.
  void SetUnreserved(bool unreserved);

 private:
  using LaneUpdate = gateway::Report::LaneUpdate;

  struct Lane {
    explicit Lane(service::MemoryBudget& budget_in) : budget(budget_in) {}
    ~Lane() { Stop(LaneUpdate::RETURNED); }
    void Stop(LaneUpdate::Kind why);
    // Where computing continues, and how many elements in a row are wanted from there.
    std::pair<Position, uint64_t> NextWanted() const;
    // Removes the item from `replay`, or moves `served` past it.
    void Advance(const Item& item, std::vector<std::string>& trainers);

    service::MemoryBudget& budget;
    uint32_t number = 0;
    std::unique_ptr<TaskGroupJob::Lane> runner;
    bool busy = false;

    std::vector<gateway::Range> replay;  // These lie before `served`, and are served first.
    Position served;
    std::deque<Item> ready;
    size_t bytes = 0;
    Position computed;  // After `ready`.
    std::optional<Status> end;

    // How many of `ready` a report has reserved, and how many of those the gateway has
    // acknowledged.
    size_t asked = 0;
    size_t granted = 0;
    LaneUpdate::Kind state = LaneUpdate::RESERVED;
    bool told = true;    // If false, a LaneUpdate is due at once.
    bool taken = false;  // Elements were taken since its last LaneUpdate.

    // The gateway blames a worker's death on a lane unless the lane has advanced or finished
    // prefetching (Iteration::Lane::deaths). An element that kills workers must always be blamed.
    // So after it has reported `prefetched`, a lane computes no more until the gateway knows that
    // it has advanced.
    enum class Move { kNone, kMade, kReported, kKnown };
    Move first_move = Move::kNone;
    bool prefetched = false;
  };

  size_t Reservable(const Lane& lane) const;
  void Compute(Lane& lane);
  void Add(Lane& lane, EncodedChunk chunk);
  void CheckEnd(Lane& lane);

  service::MemoryBudget& budget_;
  const std::function<void()> on_change_;
  TaskGroupJob job_;
  const int64_t iteration_;
  const uint32_t width_;
  const size_t take_size_;
  const size_t reserved_max_;
  Status failure_;
  bool unreserved_ = false;
  std::map<int64_t, std::unique_ptr<Lane>> lanes_;  // By lease.
  int64_t last_taken_ = 0;
};

}  // namespace headrace::compat::tf_data
