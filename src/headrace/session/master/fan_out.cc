#include "headrace/session/master/fan_out.h"

#include <mutex>

#include "headrace/base/log.h"
#include "headrace/graph/graph.h"
#include "headrace/rpc/retry.h"

namespace headrace::session {
namespace {

constexpr std::chrono::seconds kTaskWarningDelay(10);
constexpr std::chrono::seconds kStepWarningDelay(60);
constexpr size_t kNamedMax = 5;

class FanOutState : public std::enable_shared_from_this<FanOutState> {
 public:
  FanOutState(std::vector<FanOutCall> calls, FanOutOptions options, TimerQueue& timers,
              std::function<void(const Status&)> done)
      : options_(std::move(options)), timers_(timers), open_(calls.size()), done_(std::move(done)) {
    for (FanOutCall& call : calls) states_.push_back({std::move(call)});
  }

  void Start() {
    std::unique_lock lock(mutex_);
    for (const State& state : states_) {
      if (!state.call.request.ok()) return Finish(lock, state.call.request.status());
    }
    if (open_ == 0) return Finish(lock, options_.cancellation.status());
    RemindLocked(options_.waits_for_tasks ? kTaskWarningDelay : kStepWarningDelay);
    lock.unlock();
    guard_ = options_.cancellation.OnCancel([weak = weak_from_this()](const Status& reason) {
      if (const auto self = weak.lock()) self->Cancel(reason);
    });
    for (size_t i = states_.size(); i-- > 0;) Send(i);
  }

 private:
  struct State {
    FanOutCall call;
    bool is_done = false;
    std::optional<rpc::Backoff> backoff;
    std::string last_error;
  };

  void Send(size_t index) {
    std::unique_lock lock(mutex_);
    if (!done_) return;
    FanOutCall& call = states_[index].call;
    const rpc::ChannelPtr channel = call.peer->channel;
    rpc::Payload request = options_.waits_for_tasks ? *call.request : *std::move(call.request);
    lock.unlock();
    channel->Call(call.method, std::move(request), {rest_},
                  [self = shared_from_this(), index](const StatusOr<rpc::Payload>& response) {
                    self->OnResponse(index, response);
                  });
  }

  void OnResponse(size_t index, const StatusOr<rpc::Payload>& response) {
    std::unique_lock lock(mutex_);
    if (!done_) return;
    State& state = states_[index];
    if (options_.waits_for_tasks && absl::IsUnavailable(response.status())) {
      state.last_error = Message(response.status());
      if (!state.backoff) state.backoff.emplace(Entropy());
      return timers_.After(state.backoff->NextDelay(),
                           [self = shared_from_this(), index] { self->Send(index); });
    }
    Status status =
        response.ok() && state.call.read ? state.call.read(*response) : response.status();
    // An error that names a node may have come from another task, so it does not get this task's
    // name.
    if (!status.ok() && !graph::NamesNode(status))
      status = WithContext(status, state.call.peer->Describe());
    state.is_done = true;
    if (!status.ok() || --open_ == 0) Finish(lock, status);
  }

  void Cancel(const Status& reason) {
    std::unique_lock lock(mutex_);
    if (!done_) return;
    if (!absl::IsDeadlineExceeded(reason)) return Finish(lock, reason);
    Finish(lock, Error(reason.code(), reason.message(), ", waiting for ", AwaitedLocked()));
  }

  void Finish(std::unique_lock<std::mutex>& lock, const Status& status) {
    const auto done = std::exchange(done_, nullptr);
    const auto reminder = std::move(reminder_);
    lock.unlock();
    if (!status.ok())
      rest_.Cancel(Error(StatusCode::kCancelled, "the master has given up: ", status.message()));
    done(status);
  }

  void RemindLocked(Duration delay) {
    reminder_ = timers_.AfterUnlessDropped(delay, [weak = weak_from_this(), delay] {
      const auto self = weak.lock();
      if (!self) return;
      std::lock_guard lock(self->mutex_);
      if (!self->done_) return;
      Log(LogLevel::kWarning,
          absl::StrCat(self->options_.purpose, " is still waiting for ", self->AwaitedLocked()));
      self->RemindLocked(2 * delay);
    });
  }

  std::string AwaitedLocked() const {
    std::string text;
    size_t count = 0;
    for (const State& state : states_) {
      if (state.is_done || ++count > kNamedMax) continue;
      absl::StrAppend(&text, text.empty() ? "" : ", ", state.call.peer->Describe());
      if (!state.last_error.empty()) absl::StrAppend(&text, " (", state.last_error, ")");
    }
    if (count > kNamedMax) absl::StrAppend(&text, " and ", count - kNamedMax, " more");
    return text;
  }

  const FanOutOptions options_;
  TimerQueue& timers_;
  const Cancellation rest_;
  Cancellation::Guard guard_;
  std::mutex mutex_;  // Guards all below.
  std::vector<State> states_;
  size_t open_;
  std::function<void(const Status&)> done_;  // Null once it has been called.
  TimerQueue::Guard reminder_;
};

}  // namespace

std::string Peer::Describe() const {
  return address ? task.ToString() + " at " + address->ToString() : task.ToString();
}

void FanOut(std::vector<FanOutCall> calls, FanOutOptions options, TimerQueue& timers,
            std::function<void(const Status&)> done) {
  std::make_shared<FanOutState>(std::move(calls), std::move(options), timers, std::move(done))
      ->Start();
}

void CallAndForget(const Peer& peer, const char* method,
                   const google::protobuf::MessageLite& request) {
  peer.channel->Call(method, rpc::PayloadOf(request.SerializeAsString()),
                     {.timeout = kTaskWarningDelay}, [](const StatusOr<rpc::Payload>&) {});
}

}  // namespace headrace::session
