#pragma once

#include <map>
#include <memory>
#include <stop_token>

#include "headrace/service/worker/worker_context.h"

namespace headrace::service {

// Answers v1::ComputeLane in a job's process, for the worker's adapter, which tracks the lanes'
// progress itself. Each link is for one lane, and has one request open at a time. Used on the loop.
class ComputeLaneHandler {
 public:
  // Borrows `context`.
  explicit ComputeLaneHandler(const JobContext& context) : context_(context) {}

  void Compute(LinkId link, const v1::ComputeLane& compute_lane);
  void Withdraw(LinkId link);

 private:
  struct Lane {
    std::shared_ptr<LaneRunner> runner;
    std::stop_source stop;
  };

  const JobContext& context_;
  std::map<LinkId, Lane> lanes_;
};

// The adapter's side: makes the request, and decodes the reply.
v1::Header ComputeLaneRequest(const v1::LaneRef& lane, uint32_t width, const LaneWork& work);
LaneResult ComputeLaneResult(Packet answer);

}  // namespace headrace::service
