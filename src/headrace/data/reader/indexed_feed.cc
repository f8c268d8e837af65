// Any worker can compute any batch of an indexed job, so each request goes to the least busy one.
#include <algorithm>

#include "headrace/data/reader/feed.h"

namespace headrace::data {
namespace {

// Requests that wait at a worker beyond those being computed. They hide the round trip.
constexpr size_t kQueuedRequests = 2;

class IndexedFeed final : public Feed {
 public:
  IndexedFeed(uint64_t length, const Share& share) : length_(length), share_(share) {}

  size_t Width(const Workers& workers) const override { return workers.size(); }

  size_t Depth(const Workers& workers, size_t chunk) const override {
    size_t requests = 0;
    for (const auto& [worker, threads] : workers) requests += threads + kQueuedRequests;
    // The other half holds batches that are ready, or that overtook a slow one.
    return 2 * requests * chunk;
  }

  std::optional<Slot> Resolve(uint64_t epoch, uint64_t step) override {
    const uint64_t first = std::min(step * share_.world_size, length_);
    const std::optional<uint32_t> pick = share_.Pick(length_ - first);
    if (!pick) return Slot{.epoch = epoch, .ends_epoch = true};
    return Slot{.epoch = epoch, .index = first + *pick, .padding = *pick != share_.rank};
  }

  void Request(Slots& slots, const Workers& workers, const Demand& demand,
               Requests& requests) override {
    if (workers.empty()) return;
    std::map<WorkerId, size_t> loads;
    // Before a batch gets the blame for a crash, it has a worker to itself.
    bool alone = false;
    for (const Slot& slot : slots.queue) {
      if (!slot.awaited()) continue;
      ++loads[slot.worker];
      alone |= slot.crashes == kCrashesMax - 1;
    }
    const size_t chunk = alone ? 1 : demand.chunk;
    const auto is_unasked = [&](size_t i) {
      return i < slots.queue.size() && slots.queue[i].awaited() &&
             slots.queue[i].worker == WorkerId::kNone;
    };
    for (size_t i = 0; i < slots.queue.size();) {
      if (!is_unasked(i)) {
        ++i;
        continue;
      }
      const auto [worker, threads] = *std::ranges::min_element(workers, {}, [&](const auto& entry) {
        return static_cast<double>(loads[entry.first]) / (entry.second + kQueuedRequests);
      });
      if (loads[worker] >= (alone ? 1 : (threads + kQueuedRequests) * chunk)) return;
      v1::Fetch& fetch = *requests.emplace_back(worker, v1::Header()).second.mutable_fetch();
      fetch.set_epoch(slots.queue[i].epoch);
      // The slot that ends an epoch ends the request too.
      for (const size_t end = i + chunk; i < end && is_unasked(i); ++i) {
        slots.queue[i].worker = worker;
        fetch.mutable_wanted()->add_indices(slots.queue[i].index);
        fetch.mutable_wanted()->add_tickets(slots.first_ticket + i);
      }
      loads[worker] += fetch.wanted().indices_size();
    }
  }

  Wait Waiting(uint64_t, const Slot* slot) const override {
    if (!slot) return {"the first batch"};
    return {absl::StrCat("batch ", slot->index), slot->worker};
  }

 private:
  uint64_t length_;
  Share share_;
};

}  // namespace

std::unique_ptr<Feed> MakeIndexedFeed(const Plan& plan, const Share& share) {
  return std::make_unique<IndexedFeed>(plan.length, share);
}

}  // namespace headrace::data
