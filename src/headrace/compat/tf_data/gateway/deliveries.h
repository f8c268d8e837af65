#pragma once

#include <map>
#include <set>
#include <vector>

#include "headrace/proto/data_gateway.pb.h"

namespace headrace::compat::tf_data {

// The elements that one task group has taken from its lanes, and that no client has acknowledged.
// The gateway has a copy, from which it redelivers them if the worker dies. Used on the loop.
class Deliveries {
 public:
  using Key = uint64_t;

  Key Open(gateway::Delivery delivery);
  const gateway::Delivery& at(Key key) const { return open_.at(key).delivery; }
  gateway::Delivery& Change(Key key);
  // The delivery was acknowledged, or is no longer wanted.
  void Close(Key key);
  // The delivery may not have arrived, so the gateway must redeliver it.
  void Return(Key key);

  bool changed() const {
    return replaces_all_ || !changed_.empty() || !closed_.empty() || has_returns();
  }
  bool has_returns() const { return returned_.size() > returns_reported_; }
  void AddChanges(gateway::Report::DeliveryChanges& changes);
  void OnReportAck();
  // Makes the next report complete, since earlier ones may have been lost or forgotten.
  void ReportAll();

 private:
  struct Entry {
    gateway::Delivery delivery;
    bool reported = false;
  };

  std::map<Key, Entry> open_;
  Key last_key_ = 0;
  std::set<Key> changed_;
  std::vector<Key> closed_;
  std::vector<gateway::Delivery> returned_;  // Kept until their report is acknowledged.
  size_t returns_reported_ = 0;
  bool replaces_all_ = false;
};

}  // namespace headrace::compat::tf_data
