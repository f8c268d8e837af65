#include "headrace/service/reader/reader_registration.h"

namespace headrace::service {

ReaderRegistration::ReaderRegistration(v1::Attach attach, Network& network, EventLoop& loop,
                                       uint64_t seed)
    : name_(network.DispatcherName()),
      link_(std::bind_front(&Network::DialDispatcher, &network), loop, seed) {
  *hello_.mutable_attach() = std::move(attach);
}

void ReaderRegistration::OnPacket(const v1::Header& header, std::vector<std::string>& warnings) {
  link_.OnPacket(header);
  const bool is_consumer = hello_.attach().has_consumer_info();
  if (header.has_routes()) {
    reached_ = true;
    attached_ |= !is_consumer;
    failure_ = {};
  } else if (header.has_admitted()) {
    attached_ = true;
    hello_.mutable_attach()->mutable_consumer_info()->set_rejoins(true);
  } else if (header.has_absence() && is_consumer) {
    warnings.push_back(DescribeTakeover(header.absence()));
  } else if (header.has_absence() && header.absence().back()) {
    absent_.erase(header.absence().rank());
  } else if (header.has_absence()) {
    absent_[header.absence().rank()] = header.absence();
  }
}

Status ReaderRegistration::OnClosed(const Status& reason) {
  link_.OnClosed();
  attached_ = false;
  if (!rpc::IsPreemption(reason)) return WithContext(reason, name_ + " refused this loader");
  // The workers keep serving meanwhile. A rank that was only disconnected may return unannounced.
  failure_ = reason;
  std::erase_if(absent_, [](const auto& entry) { return !entry.second.has_leave(); });
  return {};
}

Status ReaderRegistration::OnTick() {
  const Status silence = link_.Poll(hello_);
  return silence.ok() ? silence : OnClosed(silence);
}

Status ReaderRegistration::CheckRound(uint64_t epoch, uint64_t step) const {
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

std::string ReaderRegistration::Explain() const {
  if (link_.welcomed() && reached_) return name_ + " to admit this consumer";
  if (failure_.ok()) return name_ + " to answer";
  return absl::StrCat(name_, ", which cannot be reached (", failure_.message(), ")");
}

}  // namespace headrace::service
