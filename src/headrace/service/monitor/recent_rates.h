#pragma once

#include <array>
#include <cstddef>
#include <deque>

#include "headrace/base/clock.h"

namespace headrace::service {

// The rates of N amounts over the last five seconds. Amount 0 counts steps. If fewer than
// `steps_min` steps fall into that time, the span reaches further back, by up to a minute.
template <size_t N>
class RecentRates {
 public:
  using Amounts = std::array<double, N>;

  explicit RecentRates(double steps_min = 0) : steps_min_(steps_min) {}

  // Adds the amounts of the next `time`, which begins where that of the previous call ended.
  void Add(Duration time, const Amounts& amounts) {
    if (slices_.empty() || slices_.back().time >= kSlice) {
      Trim();
      slices_.emplace_back();
    }
    slices_.back().Add({time, amounts});
  }
  void Clear() { slices_.clear(); }

  Duration span() const { return Sum().time; }
  // Zeros if no time has passed.
  Amounts PerSecond() const {
    auto [time, amounts] = Sum();
    for (double& amount : amounts) amount = time > Duration() ? amount / Seconds(time) : 0;
    return amounts;
  }

 private:
  static constexpr Duration kSlice = std::chrono::milliseconds(250);
  static constexpr Duration kSpan = std::chrono::seconds(5);
  static constexpr Duration kSpanMax = std::chrono::minutes(1);

  struct Slice {
    void Add(const Slice& other) {
      time += other.time;
      for (size_t i = 0; i < N; ++i) amounts[i] += other.amounts[i];
    }

    Duration time{};
    Amounts amounts{};
  };

  Slice Sum() const {
    Slice sum;
    for (const Slice& slice : slices_) sum.Add(slice);
    return sum;
  }

  void Trim() {
    Slice kept;
    auto first = slices_.end();
    while (first != slices_.begin() &&
           kept.time < (kept.amounts[0] < steps_min_ ? kSpanMax : kSpan)) {
      kept.Add(*--first);
    }
    slices_.erase(slices_.begin(), first);
  }

  double steps_min_;
  std::deque<Slice> slices_;
};

// With fewer steps than this, a rate depends too much on where its span begins.
inline constexpr double kRecentStepsMin = 8;

}  // namespace headrace::service
