#include "headrace/sources/mix_clock.h"

#include <algorithm>
#include <cmath>

namespace headrace {
namespace {

// Less than this is what rounding leaves of nothing.
constexpr double kLiveWeightMin = 1e-12;

}  // namespace

double MixClock::DueAt(double amount, std::span<const double> weights, double share,
                       Hint& hint) const {
  for (;; ++hint.phase) {
    const double rate = share * weights[hint.phase];
    const double start = std::max(origin_, starts_[hint.phase]);
    const double wait = rate > 0 ? std::max(0.0, amount - hint.amount) / rate : HUGE_VAL;
    if (hint.phase + 1 == starts_.size()) return start + wait;
    const double end = std::max(start, starts_[hint.phase + 1]);
    if (start + wait < end) return start + wait;
    hint.amount += (end - start) * rate;
  }
}

double MixClock::EndOfPhaseAt(double time) const {
  const auto next = std::ranges::upper_bound(starts_, time);
  return next == starts_.end() ? HUGE_VAL : *next;
}

bool MixClock::Remove(std::span<const double> weights, double time) {
  const size_t first = std::ranges::upper_bound(starts_, time) - starts_.begin() - 1;
  double old_start = time;
  double new_start = time;
  for (size_t phase = first; phase + 1 < starts_.size(); ++phase) {
    const double count = (starts_[phase + 1] - old_start) * live_[phase];
    live_[phase] -= weights[phase];
    if (live_[phase] > kLiveWeightMin) new_start += std::max(0.0, count) / live_[phase];
    old_start = starts_[phase + 1];
    starts_[phase + 1] = new_start;
  }
  return first + 1 < starts_.size();
}

}  // namespace headrace
