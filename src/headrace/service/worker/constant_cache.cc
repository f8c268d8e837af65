#include "headrace/service/worker/constant_cache.h"

#include <algorithm>
#include <vector>

namespace headrace::service {
namespace {

// One of any size outlasts the usual gap between two epochs.
constexpr Duration kGrace = std::chrono::seconds(5);
constexpr Duration kIdleTimeMax = std::chrono::minutes(10);
// Each holds two descriptors and a thread.
constexpr size_t kIdleCountMax = 32;

}  // namespace

void ConstantCache::Add(const SharedConstant::Ptr& constant, TimePoint now) {
  if (bytes_max_ > 0) entries_[constant->digest()] = {constant, now};
}

void ConstantCache::OnTick(TimePoint now) {
  std::vector<Entry*> idle;
  for (auto& [digest, entry] : entries_) {
    if (entry.constant.use_count() > 1) entry.used_at = now;
    if (now - entry.used_at > kGrace) idle.push_back(&entry);
  }
  std::ranges::sort(idle, std::greater(), &Entry::used_at);
  size_t room = bytes_max_;
  size_t count = 0;
  for (Entry* entry : idle) {
    const size_t size = entry->constant->size();
    if (size > room || ++count > kIdleCountMax || now - entry->used_at > kIdleTimeMax) {
      entry->constant = nullptr;
    } else {
      room -= size;
    }
  }
  std::erase_if(entries_, [](const auto& entry) { return !entry.second.constant; });
}

}  // namespace headrace::service
