#include "headrace/data/worker/membership.h"

#include "headrace/base/log.h"

namespace headrace::data {
namespace {

constexpr Duration kComplaintInterval = std::chrono::seconds(30);

}  // namespace

void Membership::OnPacket(const v1::Header& header) {
  if (!header.has_welcome()) return;
  Log(LogLevel::kInfo, "joined the dispatcher at " + options_.dispatcher);
  backoff_.Succeeded();
  heartbeat_interval_ = std::chrono::milliseconds(header.welcome().heartbeat_interval_ms());
  next_heartbeat_ = {};
  next_complaint_ = {};
}

void Membership::OnClosed(const Status& reason, TimePoint now) {
  link_ = LinkId::kNone;
  next_heartbeat_ = TimePoint::max();
  const std::string peer = "the dispatcher at " + options_.dispatcher;
  if (!rpc::IsPreemption(reason)) {
    refused_ = true;
    if (options_.on_refused)
      options_.on_refused(WithContext(reason, peer + " refused this worker"));
    return;
  }
  backoff_.Failed(now);
  if (now < next_complaint_) return;
  next_complaint_ = now + kComplaintInterval;
  Log(LogLevel::kInfo, "waiting for " + peer + ": " + Message(reason));
}

void Membership::OnTick(TimePoint now) {
  Packet packet;
  if (link_ == LinkId::kNone && !refused_ && backoff_.Due(now)) {
    link_ = board_.Dial(options_.dial);
    *packet.header.mutable_join() = options_.info;
    board_.Send(link_, packet);
  } else if (now >= next_heartbeat_) {
    next_heartbeat_ = now + heartbeat_interval_;
    packet.header.mutable_heartbeat();
    board_.Send(link_, packet);
  }
}

}  // namespace headrace::data
