#pragma once

#include <map>
#include <set>
#include <vector>

#include "headrace/proto/data_gateway.pb.h"

namespace headrace::compat::tf_data {

// What one post has taken from its lanes and has not had acknowledged. Keeps the gateway's copy in
// step, since that is what is dealt out again if the worker dies. Used on the worker's loop.
class Deliveries {
 public:
  using Key = uint64_t;

  Key Open(gateway::Delivery delivery);
  const gateway::Delivery& at(Key key) const { return open_.at(key).delivery; }
  gateway::Delivery& Change(Key key);
  // It has arrived, or is wanted no more.
  void Close(Key key);
  // It is for the gateway to deal out again.
  void Return(Key key);

  bool changed() const {
    return replaces_all_ || !changed_.empty() || !closed_.empty() || has_returns();
  }
  bool has_returns() const { return returned_.size() > returns_reported_; }
  void AddChanges(gateway::Report::DeliveryChanges& changes);
  void OnReportAck();
  // Earlier reports may not have arrived, or have been forgotten.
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
  std::vector<gateway::Delivery> returned_;  // Until a receipt has answered their report.
  size_t returns_reported_ = 0;
  bool replaces_all_ = false;
};

}  // namespace headrace::compat::tf_data
