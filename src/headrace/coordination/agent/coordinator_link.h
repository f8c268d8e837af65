#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "headrace/base/awake_clock.h"
#include "headrace/base/environment.h"
#include "headrace/cluster/locator.h"
#include "headrace/coordination/wire.h"
#include "headrace/rpc/credentials.h"
#include "headrace/rpc/retry.h"
#include "headrace/rpc/tcp.h"

namespace headrace::coordination {

// How an agent reaches its coordinator.
struct Client {
  std::string name;  // For messages, for example "the coordinator at 10.0.0.1:5051".
  rpc::Dial dial;    // It owns whatever it needs.
  // Makes a new Client, to report a failure at exit. It owns no thread itself. May be null.
  std::function<StatusOr<Client>()> again;
};

// Over TCP, on `loop`, which several clients may share. Null: on a thread of its own.
StatusOr<Client> TcpClient(const Locator& coordinator, const rpc::Credentials& credentials,
                           std::shared_ptr<rpc::TcpLoop> loop = nullptr);

// An agent's link to the coordinator, over one connection after another. It sends heartbeats,
// reconnects, and repeats each request until it is answered. Thread-safe. Only the methods that say
// so block.
class CoordinatorLink : public std::enable_shared_from_this<CoordinatorLink> {
 public:
  struct Options {
    std::string peer;  // For messages.
    v1::Request::Join join;
    std::optional<Duration> join_timeout;
    Duration outage_max{};
    // Called at most once after the join has succeeded, on the network's or the ticker's thread.
    std::function<void(const Status&)> on_error;
  };

  class PendingRequest {
    friend class CoordinatorLink;
    // Guarded by the link's mutex.
    v1::Request request_;
    TimePoint deadline_ = TimePoint::max();
    std::optional<v1::Reply> reply_;
  };
  using RequestPtr = std::shared_ptr<PendingRequest>;

  // Borrows `environment`.
  CoordinatorLink(Options options, Environment& environment);

  // To be called every kTick, from one thread. It may block in `dial`.
  void Tick(const rpc::Dial& dial);

  const RequestPtr& join_request() const { return join_; }
  // A barrier's counter is filled in here.
  RequestPtr Start(v1::Request request, std::optional<Duration> timeout);
  // Blocks until `until`, in real time. Gives the reply, once, if it has come.
  std::optional<v1::Reply> Await(const RequestPtr& pending, TimePoint until);
  // Withdraws a request. One that changes a key may still take effect.
  void Abandon(const RequestPtr& pending);

  void Progress(int64_t step);
  void Preempt();
  // Whether `step` is the one to checkpoint at. None if that is still being agreed at `until`.
  StatusOr<std::optional<bool>> PassStep(int64_t step, TimePoint until);
  // Blocks until the run has failed, the link is closed, or `until`.
  Status AwaitFailure(TimePoint until);

  // Fails all calls, now and later, and sends `final_request`: a Leave or a failure report.
  RequestPtr Leave(v1::Request final_request, Duration timeout);
  // Fails all calls likewise, but sends Leave only after `time`, unless Leave() is called first.
  void LeaveLater(Duration time);
  void Close();

  enum class State { kMember, kLeft, kFailed };
  State state();
  // The request that reports a failure after the task has left. It goes on a new connection.
  v1::Request LateReport(const Status& error);

 private:
  class Events;

  void OnReply(uint64_t connection, v1::Reply reply);
  void OnClosed(uint64_t connection, const Status& reason);
  // Runs `event` under the lock, then wakes waiting callers, and reports any new failure.
  template <typename Event>
  void Handle(Event event);

  RequestPtr StartLocked(v1::Request request, std::optional<Duration> timeout);
  RequestPtr LeaveLocked(v1::Request final_request, Duration timeout);
  void CancelCallsLocked();
  void SendLocked(PendingRequest& pending);
  void HeartbeatLocked();
  void OnJoinReplyLocked(v1::Reply reply);
  void OnAnswerLocked(v1::Reply reply);
  void VoteLocked(uint64_t notice);
  void HangUpLocked(const Status& reason);
  // With `is_final`, the coordinator will not be heard from again.
  void FailLocked(const v1::Failure& failure, bool is_final);
  void ExpireLocked();
  Status UnreachableLocked(Duration waited) const;

  Environment& environment_;
  const Options options_;
  const RequestPtr join_ = std::make_shared<PendingRequest>();
  std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  AwakeClock clock_;
  rpc::Backoff backoff_;

  uint64_t connection_ = 0;  // Counts the connections. Events from an earlier one are ignored.
  rpc::StreamPtr stream_;
  bool joined_ = false;  // On the current connection.
  bool ever_joined_ = false;
  bool ended_ = false;
  Status connection_failure_;
  TimePoint last_heard_;
  TimePoint cut_off_at_;  // When it last ceased to be joined.
  TimePoint next_warning_;
  Duration timeout_ = kDefaultHeartbeatTimeout;
  Duration progress_interval_ = Duration::max();
  TimePoint last_heartbeat_;

  uint64_t last_id_;
  std::map<uint64_t, RequestPtr> open_;
  std::map<std::pair<int, std::string>, uint64_t> counters_;  // Of each barrier's next instance.
  std::optional<v1::Failure> failure_;
  bool failure_told_ = false;
  std::optional<TimePoint> leave_by_;  // While set, `failure_` only refuses calls.
  bool has_left_ = false;

  std::optional<int64_t> step_;
  bool step_is_new_ = false;
  uint64_t last_notice_ = 0;
  int64_t last_step_passed_ = -1;
  int votes_open_ = 0;
  std::set<int64_t> checkpoint_steps_;
};

}  // namespace headrace::coordination
