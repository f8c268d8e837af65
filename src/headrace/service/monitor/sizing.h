// Estimates how many workers would end a trainer's wait, and words the advice. Pure arithmetic.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "headrace/base/clock.h"
#include "headrace/proto/data.pb.h"

namespace headrace::service {

// A rank that waits for less than this share of its time counts as not waiting.
inline constexpr double kWaitShareMin = 0.05;
// The estimate is at most this many times the pool's size. A training loop that does nothing
// between batches would otherwise want any number of workers.
inline constexpr uint32_t kGrowthMax = 4;

// A job's measurements over the last few seconds.
struct Usage {
  double wait_share = 0;  // The wait share of the rank that waits most.
  double work = 0;        // How many whole workers it has kept busy.
  double threads = 0;     // How many of its lanes or requests have been running, on average.
  double busy_share = 0;  // How busy its workers are, with this job or any other.
  uint64_t lanes = 0;     // Zero: any number of workers can share the job.
  bool lanes_take_turns = false;  // An ordered job runs at the speed of its busiest worker.
  uint64_t batches_max = 0;       // How many batches its readers' memory holds. Zero: unknown.
};

// What keeps a job from going faster.
enum class Limit {
  kNone,
  kWorkers,
  kLanes,
  kMemory,
  kDelivery,  // The workers have time to spare, so the network or the trainer's host is slow.
};

struct Need {
  double workers = 0;
  Limit limit = Limit::kNone;
};

// The workers that one job needs, if there are `pool` now. A job that keeps 2 workers fully busy
// while its trainer waits half of the time needs 2 / (1 - 0.5) = 4, or 4.8 with headroom.
Need Estimate(const Usage& usage, uint32_t pool);

// The workers that several jobs need together. A job that is not measured has no Need, and keeps
// the pool from shrinking; `other_work` is how many workers such jobs keep busy.
uint32_t Total(std::span<const std::optional<Need>> needs, double other_work, uint32_t pool);

// Follows a figure up at once, but down only after it has stayed lower for a hold time. That time
// doubles whenever the figure rises again within a minute of a fall.
class Hysteresis {
 public:
  void Update(uint32_t figure, TimePoint now);
  uint32_t held() const { return held_; }

 private:
  uint32_t held_ = 0;
  uint32_t peak_ = 0;  // The highest figure since `since_`, when it was last at least `held_`.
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

// The advice for a job, or nothing if no rank waits. `findings` is complete but for its advice.
std::string Advise(const Diagnosis& diagnosis, const v1::Findings& findings);

}  // namespace headrace::service
