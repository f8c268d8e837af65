#include "headrace/graph/flow_state.h"

namespace headrace::graph {

using Instruction = Executable::Instruction;

struct FlowState::Iteration {
  struct Count {
    int waiting = 0;  // For a Merge, only control inputs.
    int dead = 0;
    bool has_value = false;  // These two are only for a Merge.
    bool has_fired = false;
  };

  Frame* frame = nullptr;
  uint64_t number = 0;
  std::vector<Value> inputs;
  std::vector<Count> counts;
  int unfinished = 0;                              // Activations.
  std::map<int, std::unique_ptr<Frame>> children;  // Inner loops that are running.
};

// An output that waits for an iteration to begin.
struct FlowState::PendingOutput {
  const Instruction* source = nullptr;
  Value value;
};

// One run of a loop. Its iterations end in order.
struct FlowState::Frame {
  int index = 0;
  uint64_t id = 0;
  Iteration* parent = nullptr;
  int enters_to_come = 0;
  uint64_t next_iteration = 0;
  std::deque<Iteration> iterations;
  std::vector<PendingOutput> constants;
  std::vector<PendingOutput> deferred;  // For the next iteration, while too many are running.
  std::vector<bool> has_left;           // By position.
};

FlowState::FlowState(const Executable& executable, std::vector<Activation>& ready)
    : executable_(executable), root_(std::make_unique<Frame>()), ready_(&ready) {
  Iteration& only = AddIteration(*root_);
  for (const int node : executable.roots) MakeReady(executable.instructions[node], only, false);
}

FlowState::~FlowState() = default;

void FlowState::Complete(const Activation& activation, std::span<Value> outputs,
                         std::vector<Activation>& ready) {
  ready_ = &ready;
  const Instruction& instruction = *activation.instruction;
  Frame& frame = *activation.iteration->frame;
  switch (instruction.info.role) {
    case Role::kEnter:
    case Role::kEnterConstant:
      Enter(activation, std::move(outputs[0]));
      break;
    case Role::kNextIteration:
      if (!activation.is_dead) Continue(activation, std::move(outputs[0]), frame);
      break;
    case Role::kExit:
      // An Exit is dead in every iteration but the last. If it is dead in all, RetireIterations
      // passes that on.
      if (activation.is_dead || frame.has_left[instruction.position]) break;
      frame.has_left[instruction.position] = true;
      Deliver(instruction, outputs, false, *frame.parent);
      break;
    default:
      Deliver(instruction, outputs, activation.is_dead, *activation.iteration);
  }
  --activation.iteration->unfinished;
  RetireIterations(frame);
}

FlowState::Iteration& FlowState::AddIteration(Frame& frame) {
  const Executable::Frame& layout = executable_.frames[frame.index];
  Iteration& iteration = frame.iterations.emplace_back();
  iteration.frame = &frame;
  iteration.number = frame.next_iteration++;
  iteration.inputs.resize(layout.inputs);
  iteration.counts.reserve(layout.nodes.size());
  for (const int node : layout.nodes) {
    const Topology::NodeInfo& info = executable_.instructions[node].info;
    const size_t inputs = info.role == Role::kMerge ? 0 : info.sources.size();
    iteration.counts.push_back({.waiting = static_cast<int>(inputs + info.controls.size())});
  }
  for (const PendingOutput& constant : frame.constants) Deliver(constant, iteration);
  for (const PendingOutput& value : std::exchange(frame.deferred, {})) Deliver(value, iteration);
  return iteration;
}

FlowState::Frame& FlowState::ChildOf(Iteration& iteration, int frame) {
  std::unique_ptr<Frame>& child = iteration.children[frame];
  if (child) return *child;
  const Executable::Frame& layout = executable_.frames[frame];
  child = std::make_unique<Frame>();
  child->index = frame;
  child->id = FrameId(iteration.frame->id, iteration.number, layout.name);
  child->parent = &iteration;
  child->enters_to_come = layout.enters;
  child->has_left.resize(layout.nodes.size());
  AddIteration(*child);
  return *child;
}

void FlowState::Deliver(const Instruction& source, std::span<Value> outputs, bool is_dead,
                        Iteration& iteration) {
  for (const Executable::Edge& edge : source.edges) {
    const Instruction& target = executable_.instructions[edge.target];
    Iteration::Count& count = iteration.counts[target.position];
    const bool is_merge = target.info.role == Role::kMerge;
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
      MakeReady(target, iteration, count.dead > 0 && target.info.role != Role::kTrigger);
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

void FlowState::Deliver(const PendingOutput& pending, Iteration& iteration) {
  Value value = pending.value;
  Deliver(*pending.source, {&value, 1}, value.dead(), iteration);
}

void FlowState::Enter(const Activation& activation, Value value) {
  Frame& child = ChildOf(*activation.iteration, activation.instruction->info.output_frame);
  PendingOutput entered{activation.instruction, std::move(value)};
  if (activation.instruction->info.role == Role::kEnter) {
    Deliver(entered, child.iterations.front());
  } else {
    for (Iteration& iteration : child.iterations) Deliver(entered, iteration);
    child.constants.push_back(std::move(entered));
  }
  --child.enters_to_come;
  RetireIterations(child);
}

void FlowState::Continue(const Activation& activation, Value value, Frame& frame) {
  PendingOutput next{activation.instruction, std::move(value)};
  if (activation.iteration_number + 1 < frame.next_iteration) {
    return Deliver(
        next, frame.iterations[activation.iteration_number + 1 - frame.iterations.front().number]);
  }
  frame.deferred.push_back(std::move(next));
  if (std::ssize(frame.iterations) < executable_.frames[frame.index].parallel_iterations)
    AddIteration(frame);
}

// Drops the iterations that have ended, and then the frame itself.
void FlowState::RetireIterations(Frame& frame) {
  if (!frame.parent || frame.enters_to_come > 0) return;
  while (!frame.iterations.empty()) {
    const Iteration& first = frame.iterations.front();
    if (first.unfinished > 0 || !first.children.empty()) return;
    frame.iterations.pop_front();
    if (!frame.deferred.empty()) AddIteration(frame);
  }
  Iteration& parent = *frame.parent;
  for (const int node : executable_.frames[frame.index].exits) {
    const Instruction& exit = executable_.instructions[node];
    if (!frame.has_left[exit.position]) Deliver({&exit}, parent);
  }
  parent.children.erase(int{frame.index});
  RetireIterations(*parent.frame);
}

void FlowState::MakeReady(const Instruction& instruction, Iteration& iteration, bool is_dead) {
  ++iteration.unfinished;
  const auto inputs =
      std::span(iteration.inputs).subspan(instruction.first_input, instruction.info.sources.size());
  ready_->push_back(
      {&instruction, &iteration, inputs, is_dead, iteration.frame->id, iteration.number});
}

}  // namespace headrace::graph
