#include "headrace/service/dispatcher_link.h"

namespace headrace::service {

void DispatcherLink::OnPacket(const v1::Header& header) {
  last_heard_ = loop_.Now();
  if (!header.has_welcome()) return;
  welcomed_ = true;
  backoff_.Succeeded();
  timeout_ = std::chrono::milliseconds(header.welcome().timeout_ms());
  next_heartbeat_ = last_heard_;
}

void DispatcherLink::OnClosed() {
  id_ = LinkId::kNone;
  welcomed_ = false;
  backoff_.Failed(loop_.Now());
}

Status DispatcherLink::Poll(const v1::Header& hello) {
  const TimePoint now = loop_.Now();
  if (id_ == LinkId::kNone) {
    if (!backoff_.Due(now)) return {};
    id_ = loop_.Dial(dial_);
    last_heard_ = now;
    loop_.Send(id_, hello);
  } else if (now - last_heard_ > timeout_) {
    loop_.Close(id_, Silence(timeout_));
    return Silence(timeout_);
  } else if (welcomed_ && now >= next_heartbeat_) {
    next_heartbeat_ = now + timeout_ / kHeartbeatsPerTimeout;
    v1::Header heartbeat;
    heartbeat.mutable_heartbeat();
    loop_.Send(id_, std::move(heartbeat));
  }
  return {};
}

}  // namespace headrace::service
