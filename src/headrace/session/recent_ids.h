#pragma once

#include <deque>
#include <mutex>
#include <unordered_set>

#include "headrace/base/status.h"

namespace headrace::session {

// Refuses a request that is sent again, since the first may have had its effect. Thread-safe.
class RecentIds {
 public:
  // Zero is no id.
  Status Admit(int64_t id) {
    if (id == 0) return {};
    std::lock_guard lock(mutex_);
    if (!ids_.insert(id).second)
      return Error(StatusCode::kAborted, "the request ", id, " has come twice");
    order_.push_back(id);
    if (order_.size() > kRememberedMax) {
      ids_.erase(order_.front());
      order_.pop_front();
    }
    return {};
  }

 private:
  static constexpr size_t kRememberedMax = 10'000;

  std::mutex mutex_;  // Guards all below.
  std::unordered_set<int64_t> ids_;
  std::deque<int64_t> order_;
};

}  // namespace headrace::session
