#include "headrace/session/master/errands.h"

#include <mutex>

#include "headrace/base/log.h"
#include "headrace/graph/graph.h"
#include "headrace/rpc/retry.h"

namespace headrace::session {
namespace {

constexpr std::chrono::seconds kTaskPatience(10);
constexpr std::chrono::seconds kStepPatience(60);
constexpr size_t kNamedMax = 5;

class Errands : public std::enable_shared_from_this<Errands> {
 public:
  Errands(std::vector<Errand> errands, ErrandRules rules, Alarms& alarms,
          std::function<void(const Status&)> done)
      : rules_(std::move(rules)), alarms_(alarms), open_(errands.size()), done_(std::move(done)) {
    for (Errand& errand : errands) states_.push_back({std::move(errand)});
  }

  void Start() {
    std::unique_lock lock(mutex_);
    for (const State& state : states_) {
      if (!state.errand.request.ok()) return Finish(lock, state.errand.request.status());
    }
    if (open_ == 0) return Finish(lock, rules_.cancellation.status());
    RemindLocked(rules_.waits_for_tasks ? kTaskPatience : kStepPatience);
    lock.unlock();
    guard_ = rules_.cancellation.OnCancel([weak = weak_from_this()](const Status& reason) {
      if (const auto self = weak.lock()) self->Cancel(reason);
    });
    for (size_t i = states_.size(); i-- > 0;) Send(i);
  }

 private:
  struct State {
    Errand errand;
    bool is_done = false;
    std::optional<rpc::Backoff> backoff;
    std::string obstacle;
  };

  void Send(size_t index) {
    std::unique_lock lock(mutex_);
    if (!done_) return;
    Errand& errand = states_[index].errand;
    const rpc::ChannelPtr channel = errand.peer->channel;
    rpc::Pieces request = rules_.waits_for_tasks ? *errand.request : *std::move(errand.request);
    lock.unlock();
    channel->Call(errand.method, std::move(request), {rest_},
                  [self = shared_from_this(), index](const StatusOr<rpc::Pieces>& response) {
                    self->Hear(index, response);
                  });
  }

  void Hear(size_t index, const StatusOr<rpc::Pieces>& response) {
    std::unique_lock lock(mutex_);
    if (!done_) return;
    State& state = states_[index];
    if (rules_.waits_for_tasks && absl::IsUnavailable(response.status())) {
      state.obstacle = Message(response.status());
      if (!state.backoff) state.backoff.emplace(Entropy());
      return alarms_.After(state.backoff->NextDelay(),
                           [self = shared_from_this(), index] { self->Send(index); });
    }
    Status status =
        response.ok() && state.errand.read ? state.errand.read(*response) : response.status();
    // One that names a node may have been passed on from another task.
    if (!status.ok() && !graph::NamesNode(status))
      status = WithContext(status, state.errand.peer->Describe());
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
    reminder_ = alarms_.Guarded(delay, [weak = weak_from_this(), delay] {
      const auto self = weak.lock();
      if (!self) return;
      std::lock_guard lock(self->mutex_);
      if (!self->done_) return;
      Log(LogLevel::kWarning,
          absl::StrCat(self->rules_.purpose, " is still waiting for ", self->AwaitedLocked()));
      self->RemindLocked(2 * delay);
    });
  }

  std::string AwaitedLocked() const {
    std::string text;
    size_t count = 0;
    for (const State& state : states_) {
      if (state.is_done || ++count > kNamedMax) continue;
      absl::StrAppend(&text, text.empty() ? "" : ", ", state.errand.peer->Describe());
      if (!state.obstacle.empty()) absl::StrAppend(&text, " (", state.obstacle, ")");
    }
    if (count > kNamedMax) absl::StrAppend(&text, " and ", count - kNamedMax, " more");
    return text;
  }

  const ErrandRules rules_;
  Alarms& alarms_;
  const Cancellation rest_;
  Cancellation::Guard guard_;
  std::mutex mutex_;  // Guards all below.
  std::vector<State> states_;
  size_t open_;
  std::function<void(const Status&)> done_;  // Null once it has been called.
  Alarms::Guard reminder_;
};

}  // namespace

std::string Peer::Describe() const {
  return address ? task.ToString() + " at " + address->ToString() : task.ToString();
}

void RunErrands(std::vector<Errand> errands, ErrandRules rules, Alarms& alarms,
                std::function<void(const Status&)> done) {
  std::make_shared<Errands>(std::move(errands), std::move(rules), alarms, std::move(done))->Start();
}

void Tell(const Peer& peer, const char* method, const google::protobuf::MessageLite& request) {
  peer.channel->Call(method, rpc::OnePiece(request.SerializeAsString()), {.timeout = kTaskPatience},
                     [](const StatusOr<rpc::Pieces>&) {});
}

}  // namespace headrace::session
