#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "headrace/service/constants/shared_constant.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// Gets the large constants of one job: from this host, or else in pieces from any of its readers.
// Used on the loop.
class ConstantDownload {
 public:
  explicit ConstantDownload(const v1::Load& load);

  // Adds its requests to `effects`. To be called at each tick and after each piece.
  Status Advance(const std::set<LinkId>& readers, TimePoint now, Effects& effects);
  Status OnRange(const Packet& packet, TimePoint now);

  bool done() const { return constants_.size() == searches_.size(); }
  // In the order of the load's.
  const std::vector<SharedConstant::Ptr>& constants() const { return constants_; }

 private:
  std::vector<ConstantSearch> searches_;
  std::vector<SharedConstant::Ptr> constants_;
  SharedConstant::Ptr filling_;
  LinkId source_ = LinkId::kNone;
  uint64_t asked_ = 0;
  TimePoint heard_at_;
};

// Keeps large constants after their jobs, so that the next epoch or loader need not send them.
// Used on the loop.
class ConstantCache {
 public:
  // `bytes_max` is for those that no job has used for some seconds. With zero it keeps nothing.
  explicit ConstantCache(size_t bytes_max) : bytes_max_(bytes_max) {}

  void Add(const SharedConstant::Ptr& constant, TimePoint now);
  void OnTick(TimePoint now);

 private:
  struct Entry {
    SharedConstant::Ptr constant;
    TimePoint used_at;
  };

  size_t bytes_max_;
  std::map<std::string, Entry> entries_;
};

}  // namespace headrace::service
