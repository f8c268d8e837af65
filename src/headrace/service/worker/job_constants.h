#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "headrace/service/constants/shared_constant.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// Gets one job's large constants: from another process on this host, or else range by range from
// any of the job's readers. Used on the event loop.
class ConstantDownload {
 public:
  explicit ConstantDownload(const v1::Load& load);

  // Adds its requests to `effects`. Call it at each tick, and after each OnRange.
  Status Advance(const std::set<LinkId>& readers, TimePoint now, Effects& effects);
  Status OnRange(const Packet& packet, TimePoint now);

  bool done() const { return constants_.size() == searches_.size(); }
  // In the order of v1::Load::shared.
  const std::vector<SharedConstant::Ptr>& constants() const { return constants_; }

 private:
  std::vector<ConstantSearch> searches_;
  std::vector<SharedConstant::Ptr> constants_;
  SharedConstant::Ptr filling_;
  LinkId source_ = LinkId::kNone;
  uint64_t asked_ = 0;
  TimePoint heard_at_;
};

// Keeps large constants after their jobs end, for the next epoch or loader. Used on the event loop.
class ConstantCache {
 public:
  // `bytes_max` limits those that no job has used for 5 s. With zero, nothing is kept.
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
