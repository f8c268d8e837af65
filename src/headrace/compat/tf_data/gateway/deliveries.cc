#include "headrace/compat/tf_data/gateway/deliveries.h"

#include <utility>

namespace headrace::compat::tf_data {

Deliveries::Key Deliveries::Open(gateway::Delivery delivery) {
  open_.emplace_hint(open_.end(), ++last_key_, Entry{std::move(delivery)});
  changed_.insert(changed_.end(), last_key_);
  return last_key_;
}

gateway::Delivery& Deliveries::Change(Key key) {
  changed_.insert(key);
  return open_.at(key).delivery;
}

void Deliveries::Close(Key key) {
  changed_.erase(key);
  if (open_.extract(key).mapped().reported) closed_.push_back(key);
}

void Deliveries::Return(Key key) {
  returned_.push_back(at(key));
  Close(key);
}

void Deliveries::AddChanges(gateway::Report::DeliveryChanges& changes) {
  changes.set_replaces_all(std::exchange(replaces_all_, false));
  for (const Key key : std::exchange(changed_, {})) {
    Entry& entry = open_.at(key);
    entry.reported = true;
    (*changes.mutable_open())[key] = entry.delivery;
  }
  changes.mutable_closed()->Assign(closed_.begin(), closed_.end());
  closed_.clear();
  changes.mutable_returned()->Assign(returned_.begin(), returned_.end());
  returns_reported_ = returned_.size();
}

void Deliveries::OnReportAck() {
  const auto count = static_cast<ptrdiff_t>(std::exchange(returns_reported_, 0));
  returned_.erase(returned_.begin(), returned_.begin() + count);
}

void Deliveries::ReportAll() {
  replaces_all_ = true;
  returns_reported_ = 0;
  for (const auto& [key, entry] : open_) changed_.insert(key);
}

}  // namespace headrace::compat::tf_data
