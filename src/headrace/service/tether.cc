#include "headrace/service/tether.h"

namespace headrace::service {

void Tether::OnPacket(const v1::Header& header) {
  last_heard_ = board_.Now();
  if (!header.has_welcome()) return;
  welcomed_ = true;
  backoff_.Succeeded();
  timeout_ = std::chrono::milliseconds(header.welcome().timeout_ms());
  next_heartbeat_ = last_heard_;
}

void Tether::OnClosed() {
  link_ = LinkId::kNone;
  welcomed_ = false;
  backoff_.Failed(board_.Now());
}

Status Tether::Tend(const v1::Header& hello) {
  const TimePoint now = board_.Now();
  if (link_ == LinkId::kNone) {
    if (!backoff_.Due(now)) return {};
    link_ = board_.Dial(dial_);
    last_heard_ = now;
    board_.Send(link_, hello);
  } else if (now - last_heard_ > timeout_) {
    board_.Close(link_, Silence(timeout_));
    return Silence(timeout_);
  } else if (welcomed_ && now >= next_heartbeat_) {
    next_heartbeat_ = now + timeout_ / kHeartbeatsPerTimeout;
    v1::Header heartbeat;
    heartbeat.mutable_heartbeat();
    board_.Send(link_, std::move(heartbeat));
  }
  return {};
}

}  // namespace headrace::service
