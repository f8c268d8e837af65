// Decides which call gets which of a task group's elements.
#pragma once

#include <memory>

#include "headrace/compat/tf_data/gateway/deliveries.h"
#include "headrace/compat/tf_data/gateway/prefetch_buffer.h"

namespace headrace::compat::tf_data {

// After this long without an element, a client is told to try its other tasks.
inline constexpr Duration kSkipDelay = std::chrono::milliseconds(100);

// A call of GetElement that has not been answered.
struct Waiter {
  // Answers the call, and sets `call` to null.
  void Give(rpc::Pieces response);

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
  virtual bool ShouldReport() const = 0;
  // Called for each report. `changes` is this group's part of it.
  virtual void AddToReport(gateway::Report& /*report*/,
                           gateway::Report::DeliveryChanges& /*changes*/) {}

  // Answers the calls that can be answered, and frees those whose callers have gone.
  void Serve(TimePoint now);
  // Answers all calls with the end of the data or, if `status` is not OK, with that error.
  void Close(const Status& status);

  bool empty() const { return waiters_.empty(); }
  // Arranges for `on_cancel` to be called if any waiting call is cancelled.
  void Guard(const std::function<void(const Status&)>& on_cancel);

 protected:
  RequestQueue(PrefetchBuffer& buffer, Deliveries& deliveries)
      : buffer_(buffer), deliveries_(deliveries) {}

  PrefetchBuffer& buffer() const { return buffer_; }
  Deliveries& deliveries() const { return deliveries_; }
  // In order of arrival.
  std::vector<Waiter>& waiters() { return waiters_; }

 private:
  virtual Status Admit(const Waiter& waiter) = 0;
  virtual void Answer(TimePoint now) = 0;

  PrefetchBuffer& buffer_;
  Deliveries& deliveries_;
  std::vector<Waiter> waiters_;
};

// For ordinary reads, coordinated reads and the cross-trainer cache. Each borrows its references.
std::unique_ptr<RequestQueue> MakeFirstComeQueue(PrefetchBuffer& buffer, Deliveries& deliveries);
std::unique_ptr<RequestQueue> MakeCoordinatedQueue(PrefetchBuffer& buffer, Deliveries& deliveries,
                                                   uint32_t consumers);
std::unique_ptr<RequestQueue> MakeCrossTrainerCache(PrefetchBuffer& buffer, Deliveries& deliveries,
                                                    CacheBudget& budget);

// Answers a call to a task group that has closed with `status`.
void Reject(rpc::UnaryCall& call, const stock_data::ElementRequest& request, const Status& status);

}  // namespace headrace::compat::tf_data
