// How many workers would end a wait. Pure arithmetic.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "headrace/base/clock.h"
#include "headrace/proto/data.pb.h"

namespace headrace::service {

// A rank that waits for less of its time counts as fed.
inline constexpr double kWaitShareMin = 0.05;
// The figure is at most this many times the pool. A loop that does nothing between batches would
// otherwise ask for any number.
inline constexpr uint32_t kGrowthMax = 4;

// A job, over the last few seconds.
struct Usage {
  double wait_share = 0;  // Of the rank that waits most.
  double work = 0;        // How many whole workers it has kept busy.
  double threads = 0;     // How many of its lanes or requests have been running, on average.
  double busy_share = 0;  // Of the workers on which it depends, with any job.
  uint64_t lanes = 0;     // Zero: any number of workers can share the job.
  bool lanes_take_turns = false;  // So all go at the pace of the worker that has most.
  uint64_t batches_max = 0;       // That its readers have memory for. Zero: not known.
};

// What keeps a job from going faster.
enum class Limit {
  kNone,
  kWorkers,
  kLanes,
  kMemory,
  kDelivery,  // Its workers have time to spare.
};

struct Need {
  double workers = 0;
  Limit limit = Limit::kNone;
};

// `pool` is the number of workers that there are.
Need Estimate(const Usage& usage, uint32_t pool);

// The workers for some jobs together. A job that has not been measured has no need, and keeps the
// pool from shrinking; `other_work` is how many workers such jobs keep busy.
uint32_t Total(std::span<const std::optional<Need>> needs, double other_work, uint32_t pool);

// Follows a figure up at once, and down only when it has stayed lower for a while. That takes
// longer after each fall that had to be undone.
class Hysteresis {
 public:
  void Update(uint32_t figure, TimePoint now);
  uint32_t held() const { return held_; }

 private:
  uint32_t held_ = 0;
  uint32_t peak_ = 0;  // Since `since_`, when the figure was last as high as `held_`.
  TimePoint since_;
  std::optional<TimePoint> fell_at_;
  Duration hold_time_ = std::chrono::seconds(10);
};

struct Diagnosis {
  Usage usage;
  Limit limit = Limit::kNone;
  uint32_t pool = 0;
  std::string awaited;  // See ReaderReport.
};

// Empty if nobody waits. `findings` has all but the advice.
std::string Advise(const Diagnosis& diagnosis, const v1::Findings& findings);

}  // namespace headrace::service
