#include "headrace/coordination/agent/coordinator_link.h"

#include "headrace/base/log.h"

namespace headrace::coordination {
namespace {

constexpr uint64_t kJoinId = 1;
constexpr uint64_t kHeartbeatId = 2;
constexpr int kHeartbeatsPerTimeout = 4;
constexpr int kStepsToldPerStallTimeout = 8;
// The coordinator times calls out itself, and says who is missing. It gets this long to do so.
constexpr Duration kAnswerGrace = std::chrono::seconds(5);
constexpr Duration kFirstWarning = std::chrono::seconds(5);
constexpr Duration kWarningInterval = std::chrono::seconds(30);

v1::Failure Closed() { return FailureOf(Error(StatusCode::kCancelled, "the agent is closed")); }

}  // namespace

class CoordinatorLink::Events final : public rpc::StreamEvents {
 public:
  Events(std::weak_ptr<CoordinatorLink> link, uint64_t connection)
      : link_(std::move(link)), connection_(connection) {}

  // Restarts the silence timer. When many agents connect at once, the handshake may use up most of
  // it, and closing just after the join was sent would look like this task's death.
  void OnOpen() override {
    const auto link = link_.lock();
    if (!link) return;
    std::lock_guard lock(link->mutex_);
    if (connection_ == link->connection_) link->last_heard_ = link->clock_.now();
  }
  void OnFrame(rpc::Frame frame) override {
    v1::Reply reply;
    if (!FromFrame(frame, reply))
      return OnClosed(Error(StatusCode::kInternal, "a reply is malformed"));
    if (const auto link = link_.lock()) link->OnReply(connection_, std::move(reply));
  }
  void OnClosed(const Status& reason) override {
    if (const auto link = link_.lock()) link->OnClosed(connection_, reason);
  }

 private:
  std::weak_ptr<CoordinatorLink> link_;
  uint64_t connection_;
};

CoordinatorLink::CoordinatorLink(Options options, Environment& environment)
    : environment_(environment),
      options_(std::move(options)),
      clock_(environment.Now(), 5 * kTick),
      backoff_(environment.NewSeed()),
      cut_off_at_(clock_.now()),
      next_warning_(clock_.now() + kFirstWarning),
      last_id_(kHeartbeatId) {
  join_->request_.set_id(kJoinId);
  *join_->request_.mutable_join() = options_.join;
  join_->request_.mutable_join()->set_incarnation(environment.NewSeed() | 1);
  if (options_.join_timeout) join_->deadline_ = clock_.now() + *options_.join_timeout;
}

template <typename Event>
void CoordinatorLink::Handle(Event event) {
  std::unique_lock lock(mutex_);
  clock_.Advance(environment_.Now());
  event();
  const bool tell = failure_ && ever_joined_ && !std::exchange(failure_told_, true);
  const Status failure = tell ? ToStatus(*failure_) : Status();
  lock.unlock();
  changed_.notify_all();
  if (tell && options_.on_error) options_.on_error(failure);
}

void CoordinatorLink::Tick(const rpc::Dial& dial) {
  uint64_t connection = 0;
  Handle([&] {
    if (ended_) return;
    const TimePoint now = clock_.now();
    // Give up at half the timeout, which leaves time to reconnect.
    if (stream_ && now - last_heard_ > timeout_ / 2 + kTick)
      HangUpLocked(Unavailable("it is silent"));
    const Duration interval =
        std::min(timeout_ / kHeartbeatsPerTimeout, step_is_new_ ? progress_interval_ : timeout_);
    if (stream_ && now - last_heartbeat_ >= interval) HeartbeatLocked();
    ExpireLocked();
    if (leave_by_ && now > *leave_by_) {
      v1::Request leave;
      leave.mutable_leave();
      LeaveLocked(std::move(leave), options_.outage_max);
    }
    if (!stream_ && !ended_ && backoff_.Due(now)) connection = ++connection_;
  });
  if (connection == 0) return;
  const rpc::StreamPtr stream = dial(std::make_shared<Events>(weak_from_this(), connection));
  Handle([&] {
    if (connection != connection_ || ended_)
      return stream->Close(Unavailable("it is no longer needed"));
    stream_ = stream;
    last_heard_ = last_heartbeat_ = clock_.now();
    SendLocked(*join_);
  });
}

Status CoordinatorLink::UnreachableLocked(Duration waited) const {
  const std::string why = connection_failure_.ok()
                              ? "does not answer"
                              : "cannot be reached (" + Message(connection_failure_) + ")";
  return Unavailable("for ", std::chrono::round<std::chrono::seconds>(waited).count(), " s ",
                     options_.peer, " ", why);
}

void CoordinatorLink::ExpireLocked() {
  const TimePoint now = clock_.now();
  const bool is_cut_off = !joined_ && (ever_joined_ || !connection_failure_.ok());
  const auto is_late = [&](const PendingRequest& pending) {
    return now - (is_cut_off ? Duration() : kAnswerGrace) > pending.deadline_;
  };
  if (ever_joined_ ? is_cut_off && now - cut_off_at_ > options_.outage_max : is_late(*join_)) {
    return FailLocked(FailureOf(UnreachableLocked(now - cut_off_at_)), /*is_final=*/true);
  }
  if (is_cut_off && now >= next_warning_) {
    next_warning_ = now + kWarningInterval;
    Log(LogLevel::kWarning, "waiting: " + Message(UnreachableLocked(now - cut_off_at_)));
  }
  std::erase_if(open_, [&](const auto& entry) {
    if (!is_late(*entry.second)) return false;
    entry.second->reply_ = Failed(UnreachableLocked(now - (joined_ ? last_heard_ : cut_off_at_)));
    return true;
  });
}

void CoordinatorLink::HeartbeatLocked() {
  v1::Request request;
  request.set_id(kHeartbeatId);
  request.mutable_heartbeat();
  if (step_) request.mutable_heartbeat()->set_step(*step_);
  stream_->Send(ToFrame(request));
  last_heartbeat_ = clock_.now();
  step_is_new_ = false;
}

void CoordinatorLink::SendLocked(PendingRequest& pending) {
  if (pending.deadline_ != TimePoint::max()) {
    pending.request_.set_timeout_ms(
        std::max<uint64_t>(1, ToMilliseconds(pending.deadline_ - clock_.now())));
  }
  if (!open_.empty()) pending.request_.set_oldest_open(open_.begin()->first);
  stream_->Send(ToFrame(pending.request_));
}

void CoordinatorLink::HangUpLocked(const Status& reason) {
  ++connection_;
  if (stream_) std::exchange(stream_, nullptr)->Close(reason);
  if (std::exchange(joined_, false)) {
    cut_off_at_ = clock_.now();
    next_warning_ = cut_off_at_ + kFirstWarning;
  } else {
    backoff_.Failed(clock_.now());
  }
  connection_failure_ = reason;
}

void CoordinatorLink::FailLocked(const v1::Failure& failure, bool is_final) {
  if (!failure_) failure_ = failure;
  if (!is_final) return;
  ended_ = true;
  HangUpLocked(Unavailable("the agent has ended"));
  if (!ever_joined_) join_->reply_ = Failed(failure);
  for (const auto& [id, pending] : std::exchange(open_, {})) pending->reply_ = Failed(*failure_);
}

void CoordinatorLink::OnClosed(uint64_t connection, const Status& reason) {
  Handle([&] {
    if (connection != connection_) return;
    if (rpc::IsPreemption(reason)) return HangUpLocked(reason);
    FailLocked(FailureOf(WithContext(reason, options_.peer + " refused this agent")),
               /*is_final=*/true);
  });
}

void CoordinatorLink::OnReply(uint64_t connection, v1::Reply reply) {
  if (!reply.waiting().empty()) Log(LogLevel::kWarning, reply.waiting());
  Handle([&] {
    if (connection != connection_ || !stream_) return;
    last_heard_ = clock_.now();
    connection_failure_ = {};
    if (!reply.waiting().empty() || reply.id() == kHeartbeatId) return;
    if (reply.id() == kJoinId) return OnJoinReplyLocked(std::move(reply));
    if (reply.id() != 0) return OnAnswerLocked(std::move(reply));
    if (reply.has_failure()) return FailLocked(reply.failure(), reply.dismissed());
    reply.notice() == 0 ? HeartbeatLocked() : VoteLocked(reply.notice());
  });
}

void CoordinatorLink::OnJoinReplyLocked(v1::Reply reply) {
  if (reply.has_failure()) return FailLocked(reply.failure(), /*is_final=*/true);
  const v1::Reply::Joined& joined = reply.joined();
  joined_ = true;
  backoff_.Succeeded();
  timeout_ = FromMilliseconds(joined.heartbeat_timeout_ms());
  if (joined.stall_timeout_ms() != 0) {
    progress_interval_ = FromMilliseconds(joined.stall_timeout_ms()) / kStepsToldPerStallTimeout;
  }
  if (!ever_joined_) {
    for (const auto& counter : joined.counters())
      counters_[{counter.kind(), counter.name()}] = counter.next();
    last_notice_ = joined.last_notice();
  }
  if (step_) HeartbeatLocked();
  for (const auto& [id, pending] : open_) SendLocked(*pending);
  VoteLocked(reply.notice());
  if (std::exchange(ever_joined_, true)) return;
  join_->request_.mutable_join()->set_again(true);
  join_->request_.mutable_join()->clear_devices();
  join_->request_.clear_timeout_ms();
  join_->deadline_ = TimePoint::max();
  join_->reply_ = std::move(reply);
}

void CoordinatorLink::OnAnswerLocked(v1::Reply reply) {
  if (reply.dismissed()) FailLocked(reply.failure(), /*is_final=*/true);
  const auto node = open_.extract(reply.id());
  if (!node) return;
  const v1::Request& request = node.mapped()->request_;
  if (reply.has_counter()) {
    counters_[{request.barrier().kind(), request.barrier().name()}] = reply.counter() + 1;
  }
  if (request.has_vote() && !reply.has_failure()) {
    --votes_open_;
    checkpoint_steps_.insert(reply.number());
  }
  node.mapped()->reply_ = std::move(reply);
}

void CoordinatorLink::VoteLocked(uint64_t notice) {
  if (notice <= last_notice_) return;
  last_notice_ = notice;
  ++votes_open_;
  v1::Request request;
  request.mutable_vote()->set_notice(notice);
  request.mutable_vote()->set_step(last_step_passed_);
  StartLocked(std::move(request), std::nullopt);
}

CoordinatorLink::RequestPtr CoordinatorLink::StartLocked(v1::Request request,
                                                         std::optional<Duration> timeout) {
  auto pending = std::make_shared<PendingRequest>();
  // Watch and Leave still work after a failure.
  if (ended_ || (failure_ && !request.has_watch() && !request.has_leave())) {
    pending->reply_ = Failed(*failure_);
    return pending;
  }
  if (request.has_barrier()) {
    const auto known = counters_.find({request.barrier().kind(), request.barrier().name()});
    request.mutable_barrier()->set_counter(known == counters_.end() ? 0 : known->second);
  }
  request.set_id(++last_id_);
  pending->request_ = std::move(request);
  if (timeout) pending->deadline_ = clock_.Advance(environment_.Now()) + *timeout;
  open_[last_id_] = pending;
  if (joined_) SendLocked(*pending);
  return pending;
}

CoordinatorLink::RequestPtr CoordinatorLink::Start(v1::Request request,
                                                   std::optional<Duration> timeout) {
  std::lock_guard lock(mutex_);
  // So that a wait's messages say at which step each task is.
  if (step_is_new_ && joined_ && request.has_barrier()) HeartbeatLocked();
  return StartLocked(std::move(request), timeout);
}

std::optional<v1::Reply> CoordinatorLink::Await(const RequestPtr& pending, TimePoint until) {
  std::unique_lock lock(mutex_);
  if (until != TimePoint())
    changed_.wait_until(lock, until, [&] { return pending->reply_.has_value(); });
  return std::exchange(pending->reply_, std::nullopt);
}

void CoordinatorLink::Abandon(const RequestPtr& pending) {
  std::lock_guard lock(mutex_);
  if (open_.erase(pending->request_.id()) == 0 || !joined_) return;
  v1::Request request;
  request.set_withdraw(pending->request_.id());
  stream_->Send(ToFrame(request));
}

void CoordinatorLink::Progress(int64_t step) {
  std::lock_guard lock(mutex_);
  step_is_new_ |= std::exchange(step_, step) != step;
}

void CoordinatorLink::Preempt() {
  std::lock_guard lock(mutex_);
  if (votes_open_ > 0 || !checkpoint_steps_.empty()) return;  // A checkpoint is coming already.
  v1::Request request;
  request.set_preempt(last_notice_);
  StartLocked(std::move(request), std::nullopt);
}

StatusOr<std::optional<bool>> CoordinatorLink::PassStep(int64_t step, TimePoint until) {
  std::unique_lock lock(mutex_);
  const auto is_settled = [&] { return failure_ || votes_open_ == 0; };
  if (until != TimePoint()) changed_.wait_until(lock, until, is_settled);
  if (failure_) return ToStatus(*failure_);
  if (!is_settled()) return std::nullopt;
  last_step_passed_ = step;
  return std::erase_if(checkpoint_steps_, [&](int64_t due) { return due <= step; }) > 0;
}

Status CoordinatorLink::AwaitFailure(TimePoint until) {
  std::unique_lock lock(mutex_);
  if (until != TimePoint()) changed_.wait_until(lock, until, [&] { return failure_.has_value(); });
  return failure_ ? ToStatus(*failure_) : Status();
}

void CoordinatorLink::CancelCallsLocked() {
  for (const auto& [id, open] : std::exchange(open_, {})) open->reply_ = Failed(Closed());
}

CoordinatorLink::RequestPtr CoordinatorLink::LeaveLocked(v1::Request final_request,
                                                         Duration timeout) {
  if (std::exchange(leave_by_, std::nullopt) && !ended_) failure_.reset();
  has_left_ |= ever_joined_ && !failure_ && final_request.has_leave();
  if (failure_) final_request.mutable_leave();
  CancelCallsLocked();
  // A join may be in flight. Leave frees the task for another process at once.
  if (!ever_joined_ && stream_ && !ended_) {
    v1::Request leave;
    leave.mutable_leave();
    stream_->Send(ToFrame(leave));
  }
  if (!ever_joined_) FailLocked(Closed(), /*is_final=*/true);
  RequestPtr pending = StartLocked(std::move(final_request), timeout);
  failure_ = Closed();
  failure_told_ = true;
  return pending;
}

CoordinatorLink::RequestPtr CoordinatorLink::Leave(v1::Request final_request, Duration timeout) {
  RequestPtr pending;
  Handle([&] { pending = LeaveLocked(std::move(final_request), timeout); });
  return pending;
}

void CoordinatorLink::LeaveLater(Duration time) {
  Handle([&] {
    if (failure_) return;
    CancelCallsLocked();
    failure_ = Closed();
    failure_told_ = true;
    leave_by_ = clock_.now() + time;
  });
}

CoordinatorLink::State CoordinatorLink::state() {
  std::lock_guard lock(mutex_);
  if (has_left_) return State::kLeft;
  const bool is_well = !failure_ || (leave_by_ && !ended_);
  return ever_joined_ && is_well ? State::kMember : State::kFailed;
}

v1::Request CoordinatorLink::LateReport(const Status& error) {
  std::lock_guard lock(mutex_);
  v1::Request request = join_->request_;
  *request.mutable_join()->mutable_exit() = FailureOf(error);
  return request;
}

void CoordinatorLink::Close() {
  Handle([&] {
    failure_ = Closed();
    failure_told_ = true;
    FailLocked(Closed(), /*is_final=*/true);
  });
}

}  // namespace headrace::coordination
