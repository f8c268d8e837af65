#pragma once

#include <map>
#include <memory>
#include <stop_token>

#include "headrace/service/worker/workshop.h"

namespace headrace::service {

// In a job's process: computes lanes for a worker's adapter, which keeps their progress itself.
// A link is for one lane, and has one request open at a time. Used on the loop.
class StretchDesk {
 public:
  // Borrows `bench`.
  explicit StretchDesk(const Bench& bench) : bench_(bench) {}

  void Compute(LinkId link, const v1::Stretch& stretch);
  void Withdraw(LinkId link);

 private:
  struct Lane {
    std::shared_ptr<LaneRunner> runner;
    std::stop_source stop;
  };

  const Bench& bench_;
  std::map<LinkId, Lane> lanes_;
};

// For the adapter: the request, and what its answer says.
v1::Header StretchRequest(const v1::LaneRef& lane, uint32_t width, const LaneWork& work);
LaneResult StretchResult(Packet answer);

}  // namespace headrace::service
