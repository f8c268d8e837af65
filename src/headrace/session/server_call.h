// What a graph server gives its master and its worker: their calls, and the parts that they share.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/base/status.h"
#include "headrace/base/thread_pool.h"
#include "headrace/base/timer_queue.h"
#include "headrace/io/utf8.h"
#include "headrace/rpc/unary.h"
#include "headrace/session/options.h"
#include "headrace/session/tensor_message.h"

namespace headrace::session {

struct ServerContext {
  const Options& options;
  const DeviceName device;
  const uint64_t incarnation;
  ThreadPool& pool;
  TimerQueue& timers;
  Allocator& allocator;
  const rpc::ChannelPtr own_worker;
  // `with_token` says that the address came from a caller with the token. Any other address is
  // called with only a stock client's rights, unless it is in the server's own cluster spec.
  const std::function<rpc::ChannelPtr(const Address&, bool with_token)> dial;
};

// A call that a graph server is working on. The server's destructor waits for every one.
// Thread-safe.
class ServerCall {
 public:
  ServerCall(rpc::UnaryCallPtr rpc_call, std::shared_ptr<void> server)
      : server_(std::move(server)), rpc_(std::move(rpc_call)) {}
  ~ServerCall();

  const rpc::UnaryCall& rpc_call() const { return *rpc_; }
  const rpc::Payload& request() const { return rpc_->request(); }
  const Cancellation& cancellation() const { return rpc_->cancellation(); }

  // Holds something, such as a guard, until the call is answered.
  void Keep(std::shared_ptr<void> thing);
  // Answers the call. Later answers are ignored.
  void Finish(StatusOr<rpc::Payload> response);
  // Finishes the call with a message, or an empty one, and returns OK for a handler to return.
  Status Respond(const google::protobuf::MessageLite& response);
  Status Respond();
  // Runs `work`, and ends the call if that fails.
  void Attempt(const std::function<Status()>& work);

  // Sends any error in the body of a `Response`. Call it before another thread has the call.
  template <typename Response>
  void PutErrorsIn() {
    wrap_error_ = [](const Status& status) {
      Response response;
      response.set_code(status.raw_code());
      response.set_message(MendUtf8(Message(status)));
      return Pack(response);
    };
  }

 private:
  const std::shared_ptr<void> server_;
  const rpc::UnaryCallPtr rpc_;
  StatusOr<rpc::Payload> (*wrap_error_)(const Status&) = nullptr;
  std::mutex mutex_;  // Guards all below.
  bool is_finished_ = false;
  std::vector<std::shared_ptr<void>> kept_;
};

using ServerCallPtr = std::shared_ptr<ServerCall>;

// The handler of one method. If `handle` returns OK, it is responsible for finishing the call.
struct Handler {
  const char* method;
  std::function<Status(const ServerCallPtr&)> handle;
  bool is_slow = false;  // It must not run on a network thread.
};

// Makes a Handler's function from a method that takes the parsed request.
template <typename Service, typename Request>
auto Parsing(Service* service, Status (Service::*method)(const ServerCallPtr&, Request&)) {
  return [service, method](const ServerCallPtr& call) {
    std::remove_const_t<Request> request;
    HR_RETURN_IF_ERROR(Unpack(call->request(), request));
    return (service->*method)(call, request);
  };
}

inline Status Stopping() { return Unavailable("the server is stopping"); }

// Routes calls to their handlers while it is open, and tracks them so that the server can cancel
// and await them. It may outlive its server. Thread-safe.
class CallGate final : public rpc::UnaryService {
 public:
  // Borrows `pool`, for the slow handlers, until AwaitEmpty returns true.
  void Open(ThreadPool& pool, const std::vector<Handler>& handlers);
  void OnCall(rpc::UnaryCallPtr rpc_call) override;
  // Cancels the calls in progress.
  void CancelCalls(const Status& reason);
  // Refuses new calls, and cancels those in progress.
  void Close();
  // After Close, waits for all ServerCalls to be destroyed. False on a timeout.
  bool AwaitEmpty(Duration timeout) const;

 private:
  // These do not change while it is open.
  ThreadPool* pool_ = nullptr;
  std::map<std::string, Handler> handlers_;
  const std::shared_ptr<std::promise<void>> left_ = std::make_shared<std::promise<void>>();
  const std::future<void> empty_ = left_->get_future();

  std::mutex mutex_;              // Guards all below.
  std::shared_ptr<void> in_use_;  // Each ServerCall holds a copy.
  Cancellation open_calls_;
};

// Refuses a request that is sent again, since the first may have had its effect. Thread-safe.
class RecentIds {
 public:
  // Zero is no id.
  Status Admit(int64_t id) {
    if (id == 0) return {};
    std::lock_guard lock(mutex_);
    if (!ids_.insert(id).second)
      return Error(StatusCode::kAborted, "the request ", id, " has come twice");
    order_.push_back(id);
    if (order_.size() > kRememberedMax) {
      ids_.erase(order_.front());
      order_.pop_front();
    }
    return {};
  }

 private:
  static constexpr size_t kRememberedMax = 10'000;

  std::mutex mutex_;  // Guards all below.
  std::unordered_set<int64_t> ids_;
  std::deque<int64_t> order_;
};

}  // namespace headrace::session
