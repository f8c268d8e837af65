#include "headrace/service/monitor/sizing.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"

namespace headrace::service {
namespace {

constexpr double kHeadroom = 1.2;
// More than kHeadroom, so that a pool which has just grown does not shrink again.
constexpr double kHeadroomWithoutWait = 1.4;
// Workers that are less busy than this are not why a trainer waits.
constexpr double kBusyShareMin = 0.7;
// For such a job the pool shrinks until it is this busy. Any smaller, and it would grow again.
constexpr double kBusyShareTarget = 0.45;
// A lane also waits for messages, so one that computes for this share of the time is at its limit.
constexpr double kRunningShareMax = 0.5;
constexpr double kWaitShareMax = 0.999;
constexpr Duration kReboundTime = std::chrono::minutes(1);
constexpr Duration kHoldTimeMax = std::chrono::minutes(10);

// Rounds up so that ordered lanes divide evenly: with 16 lanes, 15 workers are no quicker than 8.
double WithHeadroom(const Usage& usage, double workers, double headroom) {
  if (!usage.lanes_take_turns || workers <= 1) return workers * headroom;
  const auto lanes = static_cast<double>(usage.lanes);
  const double lanes_each = std::max(1.0, std::floor(lanes / workers));
  return std::max(workers * headroom, std::ceil(lanes / lanes_each));
}

// The advice names a worker that is this many times slower than the others.
constexpr double kSlowWorkerFactor = 2;

std::string Count(uint64_t count, const char* one, const char* several) {
  return absl::StrCat(count, " ", count == 1 ? one : several);
}

std::string Percent(double share) { return absl::StrCat(std::lround(100 * share), "%"); }

std::string AboutWorkers(const Diagnosis& diagnosis, uint32_t wanted) {
  if (wanted <= diagnosis.pool) {
    return "The workers are busy, also with other work; this job needs " +
           Count(wanted, "worker", "workers") + " to itself.";
  }
  const bool is_bounded = wanted >= kGrowthMax * diagnosis.pool;
  return absl::StrCat("Add workers: it takes ", is_bounded ? "at least " : "", wanted,
                      " to end the wait, and there ", diagnosis.pool == 1 ? "is " : "are ",
                      diagnosis.pool, ".");
}

std::string AboutLimit(const Diagnosis& diagnosis, uint32_t wanted) {
  const Usage& usage = diagnosis.usage;
  const std::string useful = "No more than " + Count(wanted, "worker", "workers") + " can help";
  switch (diagnosis.limit) {
    case Limit::kWorkers:
      return AboutWorkers(diagnosis, wanted);
    case Limit::kLanes:
      return absl::StrCat(useful, ", because the job has ", Count(usage.lanes, "lane", "lanes"),
                          ": raise lanes= (a DataLoader's num_workers=), or cut the data into "
                          "more files or splits.");
    case Limit::kMemory:
      return absl::StrCat(useful, ", because memory= holds only ",
                          Count(usage.batches_max, "batch", "batches"), ": raise it.");
    default:
      return absl::StrCat("More workers would not help, since they are idle ",
                          Percent(1 - usage.busy_share),
                          " of the time: look at the network, the size of the batches and the "
                          "CPUs of the trainer's host.");
  }
}

std::string AboutSlowest(const v1::Findings& findings) {
  double total = 0;
  double most = 0;
  for (const v1::StageTime& stage : findings.stages()) {
    total += static_cast<double>(stage.ns());
    most = std::max(most, static_cast<double>(stage.ns()));
  }
  if (total == 0) return "";
  std::string text = absl::StrCat(" ", Percent(most / total), " of the work is in ",
                                  findings.slowest_stage(), ".");
  if (findings.slowest_worker_factor() < kSlowWorkerFactor) return text;
  return absl::StrCat(text, " Worker ", findings.slowest_worker(), " takes ",
                      std::lround(findings.slowest_worker_factor()),
                      " times as long for a batch as the others.");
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
  // Lanes or memory count as the limit only if the pool could grow enough to reach that limit.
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

std::string Advise(const Diagnosis& diagnosis, const v1::Findings& findings) {
  const bool workers_matter =
      diagnosis.limit != Limit::kNone && diagnosis.limit != Limit::kDelivery;
  if (!diagnosis.awaited.empty() && !workers_matter) {
    return absl::StrCat("Waiting for ", diagnosis.awaited, ".", AboutSlowest(findings));
  }
  if (diagnosis.limit == Limit::kNone) return "";
  return AboutLimit(diagnosis, findings.wanted_workers()) + AboutSlowest(findings);
}

}  // namespace headrace::service
