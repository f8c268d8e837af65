#include "headrace/service/monitor/sizing.h"

#include <algorithm>
#include <cmath>

namespace headrace::service {
namespace {

constexpr double kHeadroom = 1.2;
// More than kHeadroom, so that a pool which has just grown does not shrink again.
constexpr double kHeadroomWithoutWait = 1.4;
// Workers that are less busy than this are not why a trainer waits.
constexpr double kBusyShareMin = 0.7;
// For such a job the pool shrinks only this far, or it would look busy and grow again.
constexpr double kBusyShareTarget = 0.45;
// A lane also waits for its messages, so one that runs this much of the time has no more to give.
constexpr double kRunningShareMax = 0.5;
constexpr double kWaitShareMax = 0.999;
constexpr Duration kReboundTime = std::chrono::minutes(1);
constexpr Duration kHoldTimeMax = std::chrono::minutes(10);

// With 16 lanes, 15 workers are no quicker than 8.
double WithHeadroom(const Usage& usage, double workers, double headroom) {
  if (!usage.lanes_take_turns || workers <= 1) return workers * headroom;
  const auto lanes = static_cast<double>(usage.lanes);
  const double lanes_each = std::max(1.0, std::floor(lanes / workers));
  return std::max(workers * headroom, std::ceil(lanes / lanes_each));
}

}  // namespace

Need Estimate(const Usage& usage, uint32_t pool) {
  const double lanes = usage.lanes > 0 ? static_cast<double>(usage.lanes) : INFINITY;
  const double batches = usage.batches_max > 0 ? static_cast<double>(usage.batches_max) : INFINITY;
  const double width = std::min(lanes, batches);  // How much can run at once.
  const Limit narrow = lanes <= batches ? Limit::kLanes : Limit::kMemory;
  const double kept_max = std::min<double>(pool, width);

  if (usage.wait_share < kWaitShareMin) {
    return {std::min(kept_max, WithHeadroom(usage, usage.work, kHeadroomWithoutWait))};
  }
  if (usage.busy_share < kBusyShareMin) {
    return {std::min(kept_max, usage.work / kBusyShareTarget),
            usage.threads >= kRunningShareMax * width ? narrow : Limit::kDelivery};
  }
  // A trainer that never waited would take this many times as many batches.
  const double demand = 1 / (1 - std::min(usage.wait_share, kWaitShareMax));
  const double speedup = usage.threads > 0 ? std::min(demand, width / usage.threads) : demand;
  const double workers = WithHeadroom(usage, usage.work / usage.busy_share * speedup, kHeadroom);
  // Lanes that a trainer would outrun are its limit only once the pool can run them all.
  const bool is_narrow = speedup < demand && std::min(workers, width) <= kGrowthMax * pool;
  return {std::min(workers, width), is_narrow || pool >= width ? narrow : Limit::kWorkers};
}

uint32_t Total(std::span<const std::optional<Need>> needs, double other_work, uint32_t pool) {
  double sum = 0;
  bool may_grow = false;
  bool may_shrink = true;
  for (const std::optional<Need>& need : needs) {
    may_shrink &= need.has_value();
    if (!need) continue;
    sum += need->workers;
    may_grow |= need->limit != Limit::kNone && need->limit != Limit::kDelivery;
  }
  if (!may_shrink) sum = std::max<double>(pool, sum + other_work * kHeadroom);
  const double most = may_grow ? kGrowthMax * pool : pool;
  return needs.empty() ? 0 : static_cast<uint32_t>(std::max(1.0, std::min(most, std::ceil(sum))));
}

void Hysteresis::Update(uint32_t figure, TimePoint now) {
  peak_ = std::max(peak_, figure);
  if (figure < held_ && now - since_ < hold_time_) return;
  if (peak_ > held_ && fell_at_) {
    if (now - *fell_at_ < kReboundTime) hold_time_ = std::min(2 * hold_time_, kHoldTimeMax);
    fell_at_.reset();
  }
  if (peak_ < held_) fell_at_ = now;
  held_ = peak_;
  peak_ = 0;
  since_ = now;
}

}  // namespace headrace::service
