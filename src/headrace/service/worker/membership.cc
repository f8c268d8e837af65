#include "headrace/service/worker/membership.h"

#include "headrace/base/log.h"
#include "headrace/cluster/locator.h"
#include "headrace/cluster/loopback.h"
#include "headrace/service/placement.h"

namespace headrace::service {
namespace {

constexpr Duration kComplaintInterval = std::chrono::seconds(30);

}  // namespace

Membership::Membership(Options options, Switchboard& board)
    : options_(std::move(options)),
      board_(board),
      tether_(options_.dial, board, options_.info.id()) {
  *join_.mutable_join() = options_.info;
}

void Membership::OnPacket(const v1::Header& header) {
  tether_.OnPacket(header);
  if (!header.has_welcome()) return;
  Log(LogLevel::kInfo, "joined the dispatcher at " + options_.dispatcher);
  next_complaint_ = {};
  WarnOfLoopback();
}

void Membership::WarnOfLoopback() {
  const v1::WorkerInfo& info = options_.info;
  if (!IsLoopback(info.address()) || !ServesOtherHosts(info, v1::Attach::AUTO)) return;
  const StatusOr<Locator> locator = Locator::Parse(options_.dispatcher);
  const StatusOr<Address> dispatcher = locator.ok() ? locator->Resolve() : locator.status();
  if (!dispatcher.ok() || IsLoopback(dispatcher->ToString()) || dispatcher->host == HostName()) {
    return;
  }
  if (std::exchange(warned_of_loopback_, true)) return;
  Log(LogLevel::kWarning,
      absl::StrCat("this worker advertises ", info.address(),
                   ", which trainers on other hosts cannot reach; give it --listen 0.0.0.0:0, and "
                   "--advertise with a name or an address of this host"));
}

Status Membership::CheckIsMeant(const v1::Open& open) const {
  if (open.worker() == 0 || open.worker() == options_.info.id()) return {};
  return Unavailable("another worker answers there");
}

void Membership::OnClosed(const Status& reason, bool by_silence) {
  tether_.OnClosed();
  if (options_.on_lost) options_.on_lost(by_silence);
  const std::string peer = "the dispatcher at " + options_.dispatcher;
  if (!rpc::IsPreemption(reason)) {
    ended_ = true;
    if (options_.on_refused)
      options_.on_refused(WithContext(reason, peer + " refused this worker"));
    return;
  }
  if (board_.Now() < next_complaint_) return;
  next_complaint_ = board_.Now() + kComplaintInterval;
  Log(LogLevel::kInfo, "waiting for " + peer + ": " + Message(reason));
}

void Membership::OnTick() {
  if (ended_) return;
  if (const Status status = tether_.Tend(join_); !status.ok())
    OnClosed(status, /*by_silence=*/true);
}

void Membership::Resign() {
  ended_ = true;
  board_.Close(tether_.link(), Error(StatusCode::kAborted, "the worker is draining"));
}

}  // namespace headrace::service
