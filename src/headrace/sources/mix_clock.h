#pragma once

#include <span>
#include <vector>

namespace headrace {

// When one lane's samples are due. Time is the count of the whole mix. With a weight of 0.25 and a
// share of 0.1, a lane has given an amount of 10 of the input at time 400.
class MixClock {
 public:
  // Where the search for one input's times has got to.
  struct Hint {
    size_t phase = 0;
    double amount = 0;  // Before that phase.
  };

  // Amounts count from `origin`.
  MixClock(std::vector<double> starts, double origin)
      : starts_(std::move(starts)), live_(starts_.size(), 1), origin_(origin) {}

  // Infinite if it never is. `weights` has one for each phase. With one hint, amounts may not fall.
  double DueAt(double amount, std::span<const double> weights, double share, Hint& hint) const;
  // Infinite for the last.
  double EndOfPhaseAt(double time) const;
  // An input has ended, and the others go on. The mix's count now rises more slowly than the time,
  // so the later phases are put off. Returns whether there are any, which outdates all hints.
  bool Remove(std::span<const double> weights, double time);

 private:
  std::vector<double> starts_;
  std::vector<double> live_;  // The weight of the inputs that are left, in each phase.
  double origin_;
};

}  // namespace headrace
