#pragma once

#include <optional>
#include <set>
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

}  // namespace headrace::service
