#pragma once

#include <map>
#include <vector>

#include "headrace/service/packet.h"
#include "headrace/service/reader/options.h"

namespace headrace::service {

// The Schedule sees each pinned process as a worker, whose id is serial * kPinsMax + pin.
inline constexpr uint64_t kPinsMax = 1 << 16;
inline uint32_t PinIn(WorkerId process) { return static_cast<uint64_t>(process) % kPinsMax; }

// Spreads a job's pinned processes (see Pinning) evenly over the workers. A pure state machine.
class PinnedProcesses {
 public:
  struct Process {
    WorkerId id = WorkerId::kNone;
    uint64_t worker = 0;
    bool is_leaving = false;      // It finishes its work, but needs a successor.
    bool is_unreachable = false;  // It is moved if there is another worker.
    bool has_served = false;  // It may have state, so moving a pin's only process costs a replay.
  };
  struct Changes {
    std::vector<WorkerId> dropped;
    std::vector<std::pair<WorkerId, v1::WorkerInfo>> added;
  };

  PinnedProcesses(Pinning pinning, uint64_t seed) : pinning_(pinning), seed_(seed) {}

  void Add(const v1::WorkerInfo& info) { workers_[info.id()] = {info}; }
  void Remove(uint64_t worker) { workers_.erase(worker); }
  void Clear() { workers_.clear(); }
  bool HasOtherThan(uint64_t worker) const { return workers_.size() > workers_.count(worker); }

  Changes Place(const std::vector<Process>& processes);

 private:
  struct Worker {
    v1::WorkerInfo info;
    bool is_avoided = false;
    size_t processes = 0;
  };

  Worker& Emptiest();

  Pinning pinning_;
  uint64_t seed_;
  uint64_t serial_ = 0;
  std::map<uint64_t, Worker> workers_;
};

}  // namespace headrace::service
