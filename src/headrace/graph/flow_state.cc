#include "headrace/graph/flow_state.h"

#include <algorithm>

namespace headrace::graph {

using Instruction = Program::Instruction;

struct FlowState::Iteration {
  struct Count {
    int waiting = 0;  // For a Merge, only control inputs.
    int dead = 0;
    bool has_value = false;  // These two are a Merge's.
    bool has_fired = false;
  };

  Frame* frame = nullptr;
  uint64_t turn = 0;
  std::vector<Value> inputs;
  std::vector<Count> counts;
  int unfinished = 0;                              // Tasks.
  std::map<int, std::unique_ptr<Frame>> children;  // Inner loops that are running.
};

// An output that waits for an iteration to begin.
struct FlowState::Parked {
  const Instruction* source = nullptr;
  Value value;
};

// One run of a loop. Its iterations end in order.
struct FlowState::Frame {
  int index = 0;
  uint64_t id = 0;
  Iteration* parent = nullptr;
  int enters_to_come = 0;
  uint64_t next_turn = 0;
  std::deque<Iteration> iterations;
  std::vector<Parked> constants;
  std::vector<Parked> deferred;  // For the next turn, while too many are running.
  std::vector<bool> has_left;    // By position.
};

FlowState::FlowState(const Program& program, std::vector<Task>& ready)
    : program_(program), root_(std::make_unique<Frame>()), ready_(&ready) {
  Iteration& only = AddIteration(*root_);
  for (const int node : program.roots) MakeReady(program.instructions[node], only, false);
}

FlowState::~FlowState() = default;

void FlowState::Complete(const Task& task, std::span<Value> outputs, std::vector<Task>& ready) {
  ready_ = &ready;
  const Instruction& instruction = *task.instruction;
  Frame& frame = *task.iteration->frame;
  switch (instruction.facts.role) {
    case Role::kEnter:
    case Role::kEnterConstant:
      Enter(task, std::move(outputs[0]));
      break;
    case Role::kNextIteration:
      if (!task.is_dead) Continue(task, std::move(outputs[0]), frame);
      break;
    case Role::kExit:
      // It is dead in every turn but the last. If it never lives, that is told at the end.
      if (task.is_dead || frame.has_left[instruction.position]) break;
      frame.has_left[instruction.position] = true;
      Deliver(instruction, outputs, false, *frame.parent);
      break;
    default:
      Deliver(instruction, outputs, task.is_dead, *task.iteration);
  }
  --task.iteration->unfinished;
  Settle(frame);
}

FlowState::Iteration& FlowState::AddIteration(Frame& frame) {
  const Program::Frame& plan = program_.frames[frame.index];
  Iteration& iteration = frame.iterations.emplace_back();
  iteration.frame = &frame;
  iteration.turn = frame.next_turn++;
  iteration.inputs.resize(plan.inputs);
  iteration.counts.reserve(plan.nodes.size());
  for (const int node : plan.nodes) {
    const Wiring::Facts& facts = program_.instructions[node].facts;
    const size_t inputs = facts.role == Role::kMerge ? 0 : facts.sources.size();
    iteration.counts.push_back({.waiting = static_cast<int>(inputs + facts.controls.size())});
  }
  for (const Parked& constant : frame.constants) Deliver(constant, iteration);
  for (const Parked& value : std::exchange(frame.deferred, {})) Deliver(value, iteration);
  return iteration;
}

FlowState::Frame& FlowState::ChildOf(Iteration& iteration, int frame) {
  std::unique_ptr<Frame>& child = iteration.children[frame];
  if (child) return *child;
  const Program::Frame& plan = program_.frames[frame];
  child = std::make_unique<Frame>();
  child->index = frame;
  child->id = FrameId(iteration.frame->id, iteration.turn, plan.name);
  child->parent = &iteration;
  child->enters_to_come = plan.enters;
  child->has_left.resize(plan.nodes.size());
  AddIteration(*child);
  return *child;
}

void FlowState::Deliver(const Instruction& source, std::span<Value> outputs, bool is_dead,
                        Iteration& iteration) {
  for (const Program::Edge& edge : source.edges) {
    const Instruction& target = program_.instructions[edge.target];
    Iteration::Count& count = iteration.counts[target.position];
    const bool is_merge = target.facts.role == Role::kMerge;
    const bool is_data = edge.input >= 0;
    const bool is_alive = !is_dead && !(is_data && outputs[edge.output].dead());
    if (is_data && is_alive && !count.has_value) {
      Value& value = outputs[edge.output];
      iteration.inputs[target.first_input + edge.input] = edge.is_last ? std::move(value) : value;
      count.has_value = is_merge;
    }
    if (!is_merge) {
      count.dead += is_alive ? 0 : 1;
      if (--count.waiting > 0) continue;
      MakeReady(target, iteration, count.dead > 0 && target.facts.role != Role::kTrigger);
      continue;
    }
    count.waiting -= is_data ? 0 : 1;
    count.dead += is_data && !is_alive ? 1 : 0;
    const bool is_decided =
        count.has_value || (count.dead > 0 && count.dead == target.forward_inputs);
    if (count.waiting > 0 || !is_decided || std::exchange(count.has_fired, true)) continue;
    MakeReady(target, iteration, !std::exchange(count.has_value, true));
  }
}

void FlowState::Deliver(const Parked& parked, Iteration& iteration) {
  Value value = parked.value;
  Deliver(*parked.source, {&value, 1}, value.dead(), iteration);
}

void FlowState::Enter(const Task& task, Value value) {
  Frame& child = ChildOf(*task.iteration, task.instruction->facts.output_frame);
  Parked entered{task.instruction, std::move(value)};
  if (task.instruction->facts.role == Role::kEnter) {
    Deliver(entered, child.iterations.front());
  } else {
    for (Iteration& iteration : child.iterations) Deliver(entered, iteration);
    child.constants.push_back(std::move(entered));
  }
  --child.enters_to_come;
  Settle(child);
}

void FlowState::Continue(const Task& task, Value value, Frame& frame) {
  Parked next{task.instruction, std::move(value)};
  if (task.turn + 1 < frame.next_turn) {
    return Deliver(next, frame.iterations[task.turn + 1 - frame.iterations.front().turn]);
  }
  frame.deferred.push_back(std::move(next));
  if (std::ssize(frame.iterations) < program_.frames[frame.index].parallel_iterations)
    AddIteration(frame);
}

// Drops the iterations that have ended, and then the frame itself.
void FlowState::Settle(Frame& frame) {
  if (!frame.parent || frame.enters_to_come > 0) return;
  while (!frame.iterations.empty()) {
    const Iteration& first = frame.iterations.front();
    if (first.unfinished > 0 || !first.children.empty()) return;
    frame.iterations.pop_front();
    if (!frame.deferred.empty()) AddIteration(frame);
  }
  Iteration& parent = *frame.parent;
  for (const int node : program_.frames[frame.index].exits) {
    const Instruction& exit = program_.instructions[node];
    if (!frame.has_left[exit.position]) Deliver({&exit}, parent);
  }
  parent.children.erase(int{frame.index});
  Settle(*parent.frame);
}

void FlowState::MakeReady(const Instruction& instruction, Iteration& iteration, bool is_dead) {
  ++iteration.unfinished;
  const auto inputs = std::span(iteration.inputs)
                          .subspan(instruction.first_input, instruction.facts.sources.size());
  ready_->push_back(
      {&instruction, &iteration, inputs, is_dead, iteration.frame->id, iteration.turn});
}

}  // namespace headrace::graph
