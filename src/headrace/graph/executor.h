// Runs programs.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "headrace/graph/program.h"

namespace headrace::graph {

// What one run is given.
struct Step {
  // Aborting it ends the run, and a run that fails aborts it.
  std::shared_ptr<Rendezvous> rendezvous = std::make_shared<Rendezvous>();
  // Told of each _Recv as it starts. If the sender is elsewhere, it must see that the value is sent
  // to the rendezvous, or else abort that. It must not block.
  std::function<void(const Crossing&, const std::string& key)> pull;
  std::vector<Value> args;
  size_t result_count = 0;
  bool is_traced = false;
};

struct Outcome {
  struct Event {
    std::string node;
    int64_t start_micros = 0;  // Since 1970.
    int64_t micros = 0;
  };

  std::vector<Value> results;  // Those of _Retval nodes. One may be dead.
  std::vector<Event> events;   // At most kEventsMax.
};

inline constexpr size_t kEventsMax = 1 << 20;

// Runs quick nodes on the calling thread for a moment, and the rest on the device's pool. A node
// that waits holds no thread. If the device has no pool, nodes run on the calling thread, and on
// those that send values. `done` is called once, on any of these, when no kernel is running.
void Execute(std::shared_ptr<const Program> program, Step step,
             std::function<void(StatusOr<Outcome>)> done);

}  // namespace headrace::graph
