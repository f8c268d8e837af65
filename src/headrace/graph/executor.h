// Runs compiled graphs.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "headrace/graph/executable.h"

namespace headrace::graph {

// What one run is given.
struct RunArgs {
  // Aborting it ends the run, and a run that fails aborts it.
  std::shared_ptr<Rendezvous> rendezvous = std::make_shared<Rendezvous>();
  // Called as each _Recv starts. If the sender is on another task, it must arrange for the value to
  // reach the rendezvous, or else abort the rendezvous. It must not block.
  std::function<void(const DeviceEdge&, const std::string& key)> pull;
  std::vector<Value> args;
  size_t result_count = 0;
  bool is_traced = false;
};

struct RunResult {
  struct Event {
    std::string node;
    int64_t start_micros = 0;  // Since 1970.
    int64_t micros = 0;
  };

  std::vector<Value> results;  // Those of _Retval nodes. One may be dead.
  std::vector<Event> events;   // At most kEventsMax.
};

inline constexpr size_t kEventsMax = 1 << 20;

// Runs quick nodes on the calling thread, up to a limit, and the rest on the device's pool. A node
// that waits holds no thread. If the device has no pool, nodes run on the calling thread and on
// those that send values. `done` is called once, on any of these threads, when no kernel is
// running.
void Execute(std::shared_ptr<const Executable> executable, RunArgs step,
             std::function<void(StatusOr<RunResult>)> done);

}  // namespace headrace::graph
