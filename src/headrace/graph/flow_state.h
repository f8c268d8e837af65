// Which nodes of one run are ready, as values flow through its branches and loops.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "headrace/graph/program.h"

namespace headrace::graph {

// It runs nothing itself, and holds no lock. A task's inputs are its holder's alone.
class FlowState {
 public:
  struct Iteration;

  // One run of one node.
  struct Task {
    const Program::Instruction* instruction = nullptr;
    Iteration* iteration = nullptr;
    std::span<Value> inputs;
    bool is_dead = false;  // One of its inputs is, or all of a Merge's.
    uint64_t frame_id = 0;
    uint64_t turn = 0;
  };

  // Borrows `program`.
  FlowState(const Program& program, std::vector<Task>& ready);
  ~FlowState();

  // Takes the outputs of a task that was ready, and appends those that now are.
  void Complete(const Task& task, std::span<Value> outputs, std::vector<Task>& ready);

 private:
  struct Frame;
  struct Parked;

  Iteration& AddIteration(Frame& frame);
  Frame& ChildOf(Iteration& iteration, int frame);
  void Deliver(const Program::Instruction& source, std::span<Value> outputs, bool is_dead,
               Iteration& iteration);
  void Deliver(const Parked& parked, Iteration& iteration);
  void Enter(const Task& task, Value value);
  void Continue(const Task& task, Value value, Frame& frame);
  void Settle(Frame& frame);
  void MakeReady(const Program::Instruction& instruction, Iteration& iteration, bool is_dead);

  const Program& program_;
  std::unique_ptr<Frame> root_;
  std::vector<Task>* ready_;  // The present caller's.
};

}  // namespace headrace::graph
