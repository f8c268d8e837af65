// Decides which call gets which of a task group's elements, and tracks them until acknowledged.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "headrace/compat/tf_data/gateway/prefetch_buffer.h"
#include "headrace/proto/data_gateway.pb.h"

namespace headrace::compat::tf_data {

// The elements that one task group has taken from its lanes, and that no client has acknowledged.
// The gateway has a copy, from which it redelivers them if the worker dies. Used on the loop.
class Deliveries {
 public:
  using Key = uint64_t;

  Key Open(gateway::Delivery delivery);
  const gateway::Delivery& at(Key key) const { return open_.at(key).delivery; }
  gateway::Delivery& Change(Key key);
  // The delivery was acknowledged, or is no longer wanted.
  void Close(Key key);
  // The delivery may not have arrived, so the gateway must redeliver it.
  void Return(Key key);

  bool changed() const {
    return replaces_all_ || !changed_.empty() || !closed_.empty() || has_returns();
  }
  bool has_returns() const { return returned_.size() > returns_reported_; }
  void AddChanges(gateway::Report::DeliveryChanges& changes);
  void OnReportAck();
  // Makes the next report complete, since earlier ones may have been lost or forgotten.
  void ReportAll();

 private:
  struct Entry {
    gateway::Delivery delivery;
    bool reported = false;
  };

  std::map<Key, Entry> open_;
  Key last_key_ = 0;
  std::set<Key> changed_;
  std::vector<Key> closed_;
  std::vector<gateway::Delivery> returned_;  // Kept until their report is acknowledged.
  size_t returns_reported_ = 0;
  bool replaces_all_ = false;
};

// After this long without an element, a client is told to try its other tasks.
inline constexpr Duration kSkipDelay = std::chrono::milliseconds(100);

// A call of GetElement that has not been answered.
struct Waiter {
  // Answers the call, and sets `call` to null.
  void Give(rpc::Payload response);

  rpc::UnaryCallPtr call;
  stock_data::ElementRequest request;
  uint32_t client = 0;  // The client's number, unless reads are coordinated.
  TimePoint since;
  Cancellation::Guard guard;
};

// The memory that a worker's cross-trainer caches share evenly.
struct CacheBudget {
  size_t bytes = 0;
  size_t caches = 0;
};

// Holds the GetElement calls that wait at one task group. Used on the worker's event loop.
class RequestQueue {
 public:
  virtual ~RequestQueue() = default;

  // Call Serve after each of these four.
  void Add(Waiter waiter);
  virtual void OnAssignment(const gateway::Assignment& assignment) = 0;
  virtual void OnReportAck(const gateway::ReportAck& /*ack*/) {}
  // The worker is stopping, and cannot wait for clients that are idle.
  virtual void Drain() {}

  // Whether the next report to the gateway should be sent at once.
  virtual bool ShouldReport() = 0;
  // Called for each report. `changes` is this group's part of it.
  virtual void AddToReport(gateway::Report& /*report*/,
                           gateway::Report::DeliveryChanges& /*changes*/) {}

  // Answers the calls that can be answered, and frees those whose callers have gone.
  void Serve(TimePoint now);
  // Answers all calls with the end of the data or, if `status` is not OK, with that error.
  void Close(const Status& status);

  Deliveries& deliveries() { return deliveries_; }
  bool empty() const { return waiters_.empty(); }
  // Arranges for `on_cancel` to be called if any waiting call is cancelled.
  void Guard(const std::function<void(const Status&)>& on_cancel);

 protected:
  explicit RequestQueue(PrefetchBuffer& buffer) : buffer_(buffer) {}

  PrefetchBuffer& buffer() const { return buffer_; }
  // In order of arrival.
  std::vector<Waiter>& waiters() { return waiters_; }

 private:
  virtual Status Admit(const Waiter& waiter) = 0;
  virtual void Answer(TimePoint now) = 0;

  PrefetchBuffer& buffer_;
  Deliveries deliveries_;
  std::vector<Waiter> waiters_;
};

// Besides FirstComeQueue, there are these two. They borrow their references.
std::unique_ptr<RequestQueue> MakeCoordinatedQueue(PrefetchBuffer& buffer, uint32_t consumers);
std::unique_ptr<RequestQueue> MakeCrossTrainerCache(PrefetchBuffer& buffer, CacheBudget& budget);

// Answers a call to a task group that has closed with `status`.
void Reject(rpc::UnaryCall& call, const stock_data::ElementRequest& request, const Status& status);

}  // namespace headrace::compat::tf_data
