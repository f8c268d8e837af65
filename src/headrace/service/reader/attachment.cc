#include "headrace/service/reader/attachment.h"

namespace headrace::service {

Attachment::Attachment(v1::Attach attach, Network& network, Switchboard& board, uint64_t seed)
    : name_(network.DispatcherName()),
      tether_(std::bind_front(&Network::DialDispatcher, &network), board, seed) {
  *hello_.mutable_attach() = std::move(attach);
}

void Attachment::OnPacket(const v1::Header& header, std::vector<std::string>& warnings) {
  tether_.OnPacket(header);
  const bool is_consumer = hello_.attach().has_enrolment();
  if (header.has_routes()) {
    reached_ = true;
    attached_ |= !is_consumer;
    failure_ = {};
  } else if (header.has_enrolled()) {
    attached_ = true;
    hello_.mutable_attach()->mutable_enrolment()->set_again(true);
  } else if (header.has_absence() && is_consumer) {
    warnings.push_back(DescribeTakeover(header.absence()));
  } else if (header.has_absence() && header.absence().back()) {
    absent_.erase(header.absence().rank());
  } else if (header.has_absence()) {
    absent_[header.absence().rank()] = header.absence();
  }
}

Status Attachment::OnClosed(const Status& reason) {
  tether_.OnClosed();
  attached_ = false;
  if (!rpc::IsPreemption(reason)) return WithContext(reason, name_ + " refused this loader");
  // The workers go on serving meanwhile. Whoever was merely out of touch may be back unannounced.
  failure_ = reason;
  std::erase_if(absent_, [](const auto& entry) { return !entry.second.has_leave(); });
  return {};
}

Status Attachment::OnTick() {
  const Status silence = tether_.Tend(hello_);
  return silence.ok() ? silence : OnClosed(silence);
}

Status Attachment::CheckRound(uint64_t epoch, uint64_t step) const {
  for (const auto& [rank, absence] : absent_) {
    const v1::Leave& leave = absence.leave();
    if (std::pair(epoch, step) < std::pair(leave.epoch(), leave.step())) continue;
    return Unavailable("rank ", rank, " of this coordinated job is gone: ",
                       absence.has_leave() ? absl::StrCat("it closed its loader before step ",
                                                          leave.step(), " of epoch ", leave.epoch())
                                           : "its process died, or its link is cut");
  }
  return {};
}

std::string Attachment::Explain() const {
  if (tether_.welcomed() && reached_) return name_ + " to admit this consumer";
  if (failure_.ok()) return name_ + " to answer";
  return absl::StrCat(name_, ", which cannot be reached (", failure_.message(), ")");
}

}  // namespace headrace::service
