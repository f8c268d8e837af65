#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "headrace/compat/tf_data/gateway/task_group_job.h"

namespace headrace::compat::tf_data {

// The lanes of one post. Computes ahead, and gives out only elements that it has reserved at the
// gateway. Used on the worker's loop.
class PrefetchBuffer {
 public:
  // The next elements of one lane: as many as there are consumers, or one.
  struct Elements {
    std::vector<rpc::Pieces> responses;
    gateway::Range range;
    Position after;
    std::vector<std::string>
        trainers;  // Those that it is dealt out again for. None: it is for all.
  };

  // Borrows `shop`. `on_change` is called, on the loop, when computing has brought something.
  PrefetchBuffer(service::WorkerContext& worker, const gateway::Assignment::Setup& setup,
                 std::vector<Element> constants, std::function<void()> on_change);
  PrefetchBuffer(const PrefetchBuffer&) = delete;

  uint64_t job_number() const { return job_.number(); }
  // Not OK once a lane has given all that it had before an error.
  const Status& failure() const { return failure_; }
  // Whether nothing more can come without new orders.
  bool idle() const;
  bool unreserved() const { return unreserved_; }

  void OnAssignment(const gateway::Assignment& assignment);
  // None if nothing is ready. From here on the caller answers for its delivery.
  std::optional<Elements> Take();
  // Starts what computing there is room for.
  void Refill();
  void OnTick(TimePoint now) { job_.OnTick(now); }

  // Whether there is something to report that should not wait.
  bool ShouldReport() const;
  void AddUpdates(gateway::Report& report);
  void OnReportAck();
  // While the gateway is down, elements are given out without reservations. Afterwards, all is
  // reported afresh.
  void SetUnreserved(bool unreserved);

 private:
  using LaneUpdate = gateway::Report::LaneUpdate;

  struct Lane {
    explicit Lane(service::MemoryBudget& budget_in) : budget(budget_in) {}
    ~Lane() { Stop(LaneUpdate::RETURNED); }
    void Stop(LaneUpdate::Kind why);
    // Where computing goes on, and how many elements in a row are wanted from there.
    std::pair<Position, uint64_t> NextWanted() const;
    // Takes the item off `again`, or moves `served` past it.
    void Advance(const Item& item, std::vector<std::string>& trainers);

    service::MemoryBudget& budget;
    uint32_t number = 0;
    std::unique_ptr<TaskGroupJob::Lane> runner;
    bool busy = false;

    std::vector<gateway::Range> replay;  // They lie before `served`, and come first.
    Position served;
    std::deque<Item> ready;
    size_t bytes = 0;
    Position computed;  // After `ready`.
    std::optional<Status> end;

    // How many of `ready` a report has named, and how many a receipt.
    size_t asked = 0;
    size_t granted = 0;
    LaneUpdate::Kind state = LaneUpdate::RESERVED;
    bool told = true;    // If not, a mark is due at once.
    bool taken = false;  // Since its last mark.

    // A worker's death counts against a lane unless it has moved or come to rest. So that an
    // element that kills workers is always found out, a lane that has come to rest computes no more
    // until the gateway knows that it has moved.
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
  std::map<int64_t, std::unique_ptr<Lane>> lanes_;  // By tenure.
  int64_t last_taken_ = 0;
};

}  // namespace headrace::compat::tf_data
