// Who gets which of a post's elements: first come first served, in rounds, or from a window.
#pragma once

#include <memory>

#include "headrace/compat/tf_data/gateway/deliveries.h"
#include "headrace/compat/tf_data/gateway/prefetch_buffer.h"

namespace headrace::compat::tf_data {

// After this long without an element, a client is told to try its other tasks.
inline constexpr Duration kSkipDelay = std::chrono::milliseconds(100);

// A call of GetElement that has not been answered.
struct Waiter {
  // Leaves it without a call.
  void Give(rpc::Pieces response);

  rpc::UnaryCallPtr call;
  stock_data::ElementRequest request;
  uint32_t client = 0;  // Its number, unless reads are coordinated.
  TimePoint since;
  Cancellation::Guard guard;
};

// What the windows of all cross-trainer caches share evenly.
struct CacheBudget {
  size_t bytes = 0;
  size_t caches = 0;
};

// Holds the calls that wait at one post. Used on the worker's loop.
class RequestQueue {
 public:
  virtual ~RequestQueue() = default;

  // Serve is to be called after each of these four.
  void Add(Waiter waiter);
  virtual void OnAssignment(const gateway::Assignment& assignment) = 0;
  virtual void OnReportAck(const gateway::ReportAck& /*ack*/) {}
  // The worker is stopping, and cannot wait for clients that are idle.
  virtual void Drain() {}

  // Whether there is something to report that should not wait.
  virtual bool ShouldReport() const = 0;
  // Called for each report. `acks` are this post's.
  virtual void AddToReport(gateway::Report& /*report*/,
                           gateway::Report::DeliveryChanges& /*changes*/) {}

  // Answers the calls that can be answered, and frees those whose callers have gone.
  void Serve(TimePoint now);
  // Gives all calls the end or, if `status` is not OK, that error.
  void Close(const Status& status);

  bool empty() const { return waiters_.empty(); }
  // Gives the waiters that lack one a guard.
  void Guard(const std::function<void(const Status&)>& on_cancel);

 protected:
  RequestQueue(PrefetchBuffer& buffer, Deliveries& deliveries)
      : buffer_(buffer), deliveries_(deliveries) {}

  PrefetchBuffer& buffer() const { return buffer_; }
  Deliveries& deliveries() const { return deliveries_; }
  // In the order of their coming.
  std::vector<Waiter>& waiters() { return waiters_; }

 private:
  virtual Status Admit(const Waiter& waiter) = 0;
  virtual void Answer(TimePoint now) = 0;

  PrefetchBuffer& buffer_;
  Deliveries& deliveries_;
  std::vector<Waiter> waiters_;
};

// Each borrows what it is given by reference.
std::unique_ptr<RequestQueue> MakeFirstComeQueue(PrefetchBuffer& buffer, Deliveries& deliveries);
std::unique_ptr<RequestQueue> MakeCoordinatedQueue(PrefetchBuffer& buffer, Deliveries& deliveries,
                                                   uint32_t consumers);
std::unique_ptr<RequestQueue> MakeCrossTrainerCache(PrefetchBuffer& buffer, Deliveries& deliveries,
                                                    CacheBudget& budget);

// Answers a call at a post that has closed with `status`.
void Reject(rpc::UnaryCall& call, const stock_data::ElementRequest& request, const Status& status);

}  // namespace headrace::compat::tf_data
