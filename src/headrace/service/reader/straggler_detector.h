#pragma once

#include <cstdint>
#include <deque>
#include <map>

#include "headrace/base/clock.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// Finds the workers that take far longer for a batch than the others do.
//
// It goes by each worker's quicker batches, because a lane's first and those that fill a shuffle
// window are slow on any worker.
class StragglerDetector {
 public:
  explicit StragglerDetector(uint32_t lanes) : samples_min_(lanes + 4) {}

  void Add(WorkerId worker, uint64_t batches, uint64_t nanoseconds);
  // True now and then, when it has judged the workers anew.
  bool OnTick(TimePoint now);

  // By how many times they are slower.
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
