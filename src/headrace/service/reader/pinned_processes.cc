#include "headrace/service/reader/pinned_processes.h"

#include <algorithm>
#include <tuple>

namespace headrace::service {

// Ranks break ties differently, so that they do not all begin on one worker.
PinnedProcesses::Worker& PinnedProcesses::Emptiest() {
  return std::ranges::min_element(workers_, {},
                                  [&](const auto& entry) {
                                    const Worker& worker = entry.second;
                                    return std::tuple(worker.is_avoided, worker.processes,
                                                      MixKey(seed_, entry.first));
                                  })
      ->second;
}

PinnedProcesses::Changes PinnedProcesses::Place(const std::vector<Process>& processes) {
  Changes changes;
  if (workers_.empty()) return changes;
  for (auto& [id, worker] : workers_) worker.processes = 0;
  for (const Process& process : processes) {
    const auto worker = workers_.find(process.worker);
    if (worker == workers_.end()) continue;
    ++worker->second.processes;
    worker->second.is_avoided = process.is_unreachable;
  }
  const auto add = [&](uint32_t pin) {
    Worker& worker = Emptiest();
    ++worker.processes;
    changes.added.emplace_back(WorkerId{++serial_ * kPinsMax + pin}, worker.info);
  };

  const bool is_single = pinning_.kind == Pinning::Kind::kSingle;
  const size_t wanted = is_single ? 1 : (workers_.size() + pinning_.count - 1) / pinning_.count;
  std::vector<size_t> counts(pinning_.count);
  for (const Process& process : processes) counts[PinIn(process.id)] += process.is_leaving ? 0 : 1;
  for (uint32_t pin = 0; pin < pinning_.count; ++pin) {
    for (size_t count = counts[pin]; count < wanted; ++count) add(pin);
  }
  for (const Process& process : processes) {
    const auto worker = workers_.find(process.worker);
    if (worker == workers_.end() || process.is_leaving) continue;
    const Worker& other = Emptiest();
    const bool is_crowded = worker->second.processes > other.processes + 1;
    const bool may_move = !is_single || !process.has_served;
    if (other.is_avoided || !(process.is_unreachable || (is_crowded && may_move))) continue;
    --worker->second.processes;
    changes.dropped.push_back(process.id);
    add(PinIn(process.id));
  }
  return changes;
}

}  // namespace headrace::service
