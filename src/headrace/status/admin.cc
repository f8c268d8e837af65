#include "headrace/status/admin.h"

#include <atomic>
#include <future>
#include <thread>

#include "headrace/rpc/retry.h"
#include "headrace/rpc/stream_calls.h"
#include "headrace/rpc/tcp.h"

namespace headrace::status {
namespace {

constexpr char kStatusCall[] = "Status";
constexpr char kStopCall[] = "Stop";
constexpr std::chrono::milliseconds kPoll(50);
constexpr std::chrono::milliseconds kHangUpPoll(5);

// The caller's end, for one `status` or `stop` command.
class AdminClient {
 public:
  AdminClient(const Locator& server, const rpc::Credentials& credentials, const Wait& wait)
      : server_(server), credentials_(credentials), wait_(wait) {}
  ~AdminClient() { channel_->Close(rpc::CallerGone()); }

  StatusOr<v1::ServerStatus> Ask(bool awaits_server) {
    HR_ASSIGN_OR_RETURN(loop_, rpc::TcpLoop::Make());
    StatusOr<rpc::Payload> answer = CallStatus();
    while (awaits_server && rpc::IsPreemption(answer.status()) && CheckDeadline().ok()) {
      std::this_thread::sleep_for(kPoll);
      if (CheckDeadline().ok()) answer = CallStatus();
    }
    HR_RETURN_IF_ERROR(answer.status());
    v1::ServerStatus status;
    if (status.ParseFromString(rpc::Joined(*answer))) return status;
    return DataError("its status cannot be read");
  }

  // After Ask.
  Status Stop() {
    const auto is_acknowledged = std::make_shared<std::atomic<bool>>(false);
    channel_->Call(kStopCall, {}, {}, [is_acknowledged](const StatusOr<rpc::Payload>& answer) {
      *is_acknowledged = answer.ok();
    });
    while (channel_->end().ok()) {
      HR_RETURN_IF_ERROR(
          WithContext(CheckDeadline(), "it has been told to stop, but is still there"));
      std::this_thread::sleep_for(kHangUpPoll);
    }
    if (*is_acknowledged) return {};
    // Either the server exited before it could answer, or only the connection broke.
    if (CallStatus().ok()) return Unavailable("the connection broke, and it is still there");
    return CheckDeadline();
  }

 private:
  StatusOr<rpc::Payload> CallStatus() {
    const StatusOr<Address> address = server_.Resolve();
    HR_RETURN_IF_ERROR(address.status());
    channel_ = std::make_shared<rpc::StreamChannel>();
    const auto promise = std::make_shared<std::promise<StatusOr<rpc::Payload>>>();
    channel_->Call(kStatusCall, {}, {}, [promise](StatusOr<rpc::Payload> answer) {
      promise->set_value(std::move(answer));
    });
    channel_->Connect([&](rpc::EventsPtr events) {
      return loop_->Dial(
          *address,
          {.credentials = credentials_, .method = rpc::kAdminMethod, .retries_foreign = true},
          std::move(events));
    });
    auto answer = promise->get_future();
    while (answer.wait_for(kPoll) != std::future_status::ready) HR_RETURN_IF_ERROR(CheckDeadline());
    return answer.get();
  }

  Status CheckDeadline() const {
    if (wait_.go_on && !wait_.go_on()) return rpc::CallerGone();
    if (!wait_.timeout || Clock::now() - start_ < *wait_.timeout) return {};
    return Error(StatusCode::kDeadlineExceeded, "no answer in ", Seconds(*wait_.timeout), " s");
  }

  const Locator& server_;
  const rpc::Credentials& credentials_;
  const Wait& wait_;
  const TimePoint start_ = Clock::now();
  std::unique_ptr<rpc::TcpLoop> loop_;
  std::shared_ptr<rpc::StreamChannel> channel_ = std::make_shared<rpc::StreamChannel>();
};

Status AtServer(const Locator& server, const Status& status) {
  return WithContext(status, "the server at " + server.ToString());
}

}  // namespace

rpc::Accept AdminService::Acceptor() { return rpc::ServeCalls(*this); }

void AdminService::OnCall(rpc::UnaryCallPtr call) {
  if (call->method() == kStatusCall) {
    thread_.Post([this, call] { call->Answer(rpc::PayloadOf(report_().SerializeAsString())); });
  } else if (call->method() == kStopCall) {
    call->Answer({});
    stop_();
  } else {
    call->Fail(Error(StatusCode::kUnimplemented, "there is no call ", Quoted(call->method())), {});
  }
}

StatusOr<v1::ServerStatus> Ask(const Locator& server, const rpc::Credentials& credentials,
                               const Wait& wait) {
  StatusOr<v1::ServerStatus> status = AdminClient(server, credentials, wait).Ask(server.is_file());
  HR_RETURN_IF_ERROR(AtServer(server, status.status()));
  return status;
}

StatusOr<v1::ServerStatus> Stop(const Locator& server, const rpc::Credentials& credentials,
                                const Wait& wait) {
  AdminClient client(server, credentials, wait);
  StatusOr<v1::ServerStatus> status = client.Ask(false);
  HR_RETURN_IF_ERROR(AtServer(server, status.ok() ? client.Stop() : status.status()));
  return status;
}

}  // namespace headrace::status
