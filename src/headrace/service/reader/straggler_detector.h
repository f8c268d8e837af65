#pragma once

#include <cstdint>
#include <deque>
#include <map>

#include "headrace/base/clock.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// Finds the workers that take at least twice as long for a batch as the median worker.
//
// It compares the lower quartile of each worker's times, because a lane's first batch and those
// that fill a shuffle window are slow on any worker.
class StragglerDetector {
 public:
  explicit StragglerDetector(uint32_t lanes) : samples_min_(lanes + 4) {}

  void Add(WorkerId worker, uint64_t batches, uint64_t nanoseconds);
  // Returns true when it has recomputed slow(), which it does 4 times a second.
  bool OnTick(TimePoint now);

  // The stragglers, and how many times slower each is.
  const std::map<WorkerId, double>& slow() const { return slow_; }
  double Factor(WorkerId worker) const { return slow_.contains(worker) ? slow_.at(worker) : 1; }

 private:
  struct Record {
    std::deque<double> nanoseconds;
    TimePoint updated;
  };

  size_t samples_min_;
  TimePoint updated_;
  std::map<WorkerId, Record> records_;
  std::map<WorkerId, double> slow_;
};

}  // namespace headrace::service
