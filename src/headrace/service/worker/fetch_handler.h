#pragma once

#include <map>
#include <stop_token>
#include <vector>

#include "headrace/service/worker/worker_context.h"

namespace headrace::service {

// Answers one job's v1::Fetch requests. Used on the event loop.
class FetchHandler {
 public:
  // Borrows `context`.
  explicit FetchHandler(const JobContext& context) : context_(context) {}
  FetchHandler(const FetchHandler&) = delete;
  ~FetchHandler();

  Status Fetch(LinkId link, v1::Fetch fetch);
  // Cancels the work that only this reader wants.
  void Withdraw(LinkId link);

 private:
  struct Waiter {
    LinkId link = LinkId::kNone;
    uint64_t ticket = 0;
  };

  BatchCache::Key KeyOf(const v1::Fetch& fetch, uint64_t index) const;
  // For share=True: computes only the batches that are neither cached nor being computed.
  void FetchShared(LinkId link, v1::Fetch fetch);
  void OnShared(const v1::Fetch& fetch, Packet answer);

  const JobContext& context_;
  std::map<LinkId, std::stop_source> readers_;
  std::map<BatchCache::Key, std::vector<Waiter>> under_way_;
  std::stop_source stop_shared_;
};

}  // namespace headrace::service
