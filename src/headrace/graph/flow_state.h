// Which nodes of one run are ready, as values flow through its branches and loops.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "headrace/graph/executable.h"

namespace headrace::graph {

// Tracks the ready nodes of one run. It runs nothing itself and takes no lock. Only the thread that
// holds an Activation may touch that activation's inputs.
class FlowState {
 public:
  struct Iteration;

  // One execution of one node, in one iteration of its loop.
  struct Activation {
    const Executable::Instruction* instruction = nullptr;
    Iteration* iteration = nullptr;
    std::span<Value> inputs;
    bool is_dead = false;  // An input is dead or, for a Merge, all are.
    uint64_t frame_id = 0;
    uint64_t iteration_number = 0;
  };

  // Borrows `executable`.
  FlowState(const Executable& executable, std::vector<Activation>& ready);
  ~FlowState();

  // Takes the outputs of an activation that has run, and appends those that become ready.
  void Complete(const Activation& activation, std::span<Value> outputs,
                std::vector<Activation>& ready);

 private:
  struct Frame;
  struct PendingOutput;

  Iteration& AddIteration(Frame& frame);
  Frame& ChildOf(Iteration& iteration, int frame);
  void Deliver(const Executable::Instruction& source, std::span<Value> outputs, bool is_dead,
               Iteration& iteration);
  void Deliver(const PendingOutput& pending, Iteration& iteration);
  void Enter(const Activation& activation, Value value);
  void Continue(const Activation& activation, Value value, Frame& frame);
  void RetireIterations(Frame& frame);
  void MakeReady(const Executable::Instruction& instruction, Iteration& iteration, bool is_dead);

  const Executable& executable_;
  std::unique_ptr<Frame> root_;
  std::vector<Activation>* ready_;  // Where the call in progress appends.
};

}  // namespace headrace::graph
