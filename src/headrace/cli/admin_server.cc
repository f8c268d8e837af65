#include "headrace/cli/admin_server.h"

#include <cstdio>

#include "absl/time/time.h"
#include "headrace/base/log.h"
#include "headrace/cli/command.h"
#include "headrace/rpc/socket.h"
#include "headrace/status/report.h"

namespace headrace::cli {
namespace {

constexpr Duration kIdlePollMax = std::chrono::seconds(1);
constexpr char kStopping[] = "it is stopping";

}  // namespace

Status AdminServer::Serve(const Address& address, const rpc::Credentials& credentials,
                          const Lifetime& lifetime, Describe describe,
                          const std::function<void()>& drain) {
  {
    std::lock_guard lock(mutex_);
    address_ = address;
  }
  SetState(describe, "");
  Status status = Announce(address, credentials);
  if (status.ok()) AwaitEnd(lifetime);
  SetState(std::move(describe), kStopping);
  if (drain) drain();
  SetState(nullptr, kStopping);
  if (is_finished_ && written_) RemoveAddressFile(flags_.address_file, *written_);
  return status;
}

void AdminServer::Finish() {
  if (!is_finished_.exchange(true)) Lifetime::End();
}

Status AdminServer::Announce(const Address& address, const rpc::Credentials& credentials) {
  if (!flags_.http.empty()) {
    HR_ASSIGN_OR_RETURN(const Address http, AddressOfFlag("--http", flags_.http));
    HR_ASSIGN_OR_RETURN(
        http_, OfFlag("--http",
                      status::HttpServer::Start(http, credentials, [this] { return Report(); })));
  }
  if (!flags_.address_file.empty()) {
    HR_ASSIGN_OR_RETURN(const Address requested, ParseAdvertise(flags_.advertise));
    const Address advertised = rpc::Advertised(requested, address);
    HR_RETURN_IF_ERROR(
        WithContext(WriteAddressFile(flags_.address_file, advertised), "--address-file"));
    written_ = advertised;
  }
  if (!flags_.prints_address) return {};
  std::printf("listening on %s\n", address.ToString().c_str());
  if (http_) std::printf("http on %s\n", http_->address().ToString().c_str());
  std::fflush(stdout);
  return {};
}

void AdminServer::AwaitEnd(const Lifetime& lifetime) {
  const Duration limit = flags_.exit_when_idle;
  status::IdleClock idle;
  for (TimePoint next_check; lifetime.Continue();) {
    if (limit == Duration() || Clock::now() < next_check) continue;
    next_check = Clock::now() + std::min(kIdlePollMax, limit / 4);
    const v1::ServerStatus status = Report();
    if (!status.not_ready().empty() || idle.Observe(status, Clock::now()) < limit) continue;
    Log(LogLevel::kInfo,
        "idle for " + absl::FormatDuration(absl::FromChrono(limit)) + "; stopping");
    Finish();
  }
}

void AdminServer::SetState(Describe describe, std::string not_ready) {
  std::lock_guard lock(mutex_);
  describe_ = std::move(describe);
  not_ready_ = std::move(not_ready);
}

v1::ServerStatus AdminServer::Report() {
  v1::ServerStatus status;
  status.set_kind(kind_);
  status.set_version(Version());
  status.set_uptime_seconds(Seconds(Clock::now() - started_));
  {
    std::lock_guard lock(mutex_);
    status.set_address(address_.ToString());
    if (describe_) describe_(status);
    if (status.not_ready().empty()) status.set_not_ready(not_ready_);
  }
  status::MendText(status);
  return status;
}

}  // namespace headrace::cli
