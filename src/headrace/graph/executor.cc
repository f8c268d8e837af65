#include "headrace/graph/executor.h"

#include <algorithm>

#include "headrace/base/clock.h"
#include "headrace/base/thread_pool.h"
#include "headrace/graph/flow_state.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/variables.h"
#include "headrace/tensor/varint.h"

namespace headrace::graph {
namespace {

using Activation = FlowState::Activation;

// Handing a node to another thread costs about this much.
constexpr int64_t kQuickNanoseconds = 15'000;
// A node whose inputs have grown by more than this may have become slow.
constexpr size_t kGrowthBytes = 16 << 10;
constexpr size_t kShapeBytesMax = 64;
constexpr double kItemsMax = 1e12;
// A thread runs this many nodes before it posts the rest to the pool.
constexpr int kNodesBeforeYield = 512;

class Run;

struct ReadyNode {
  Run* run = nullptr;
  Activation activation;
};

// The nodes that the current thread is to run. Nodes that become ready meanwhile are queued here,
// which keeps the stack shallow.
class ReadyQueue {
 public:
  // Runs the nodes. Only a thread of the pool may pass `may_be_slow`.
  static void Drain(std::vector<ReadyNode> nodes, bool may_be_slow);
  // Adds to the calling thread's queue, or drains a new one if it has none.
  static void Add(Run* run, std::span<const Activation> activations);

 private:
  static void Post(std::vector<ReadyNode> nodes);

  static inline thread_local std::vector<ReadyNode>* current = nullptr;
};

// A small integer tensor may be the shape of the result, so it counts as that many floats: [1000,
// 1000] counts as 4 MB.
size_t EstimatedBytes(const Tensor& tensor) {
  const size_t bytes = tensor.data().size() + tensor.strings().size_bytes();
  const bool is_integer = tensor.dtype() == DType::kInt32 || tensor.dtype() == DType::kInt64;
  if (!is_integer || tensor.shape().size() > 1 || bytes > kShapeBytesMax) return bytes;
  const ops::Ints sizes = *ops::Ints::Of(tensor, "");
  double items = 1;
  for (int64_t i = 0; i < sizes.size(); ++i) {
    items = std::min(kItemsMax, items * std::max(1.0, static_cast<double>(sizes[i])));
  }
  return static_cast<size_t>(items) * sizeof(float);
}

size_t EstimatedBytes(std::span<const Value> values) {
  size_t bytes = 0;
  for (const Value& value : values) {
    if (value.is_tensor()) bytes += EstimatedBytes(value.tensor());
  }
  return bytes;
}

// One run of an Executable. It deletes itself when its last activation has ended.
class Run {
 public:
  Run(std::shared_ptr<const Executable> executable, RunArgs step,
      std::function<void(StatusOr<RunResult>)> done, std::vector<Activation>& ready)
      : executable_(std::move(executable)),
        step_(std::move(step)),
        done_(std::move(done)),
        flow_(*executable_, ready),
        unfinished_(ready.size()) {
    outcome_.results.resize(step_.result_count);
  }

  ThreadPool* pool() const { return executable_->device_context->device().pool; }

  static bool IsSlow(const Activation& activation) {
    const Executable::Instruction& instruction = *activation.instruction;
    if (activation.is_dead || instruction.info.role != Role::kCompute) return false;
    return instruction.nanoseconds.load(std::memory_order_relaxed) > kQuickNanoseconds ||
           EstimatedBytes(activation.inputs) >
               instruction.input_bytes.load(std::memory_order_relaxed) + kGrowthBytes;
  }

  void Perform(const Activation& activation) {
    const Executable::Instruction& instruction = *activation.instruction;
    if (step_.rendezvous->aborted().cancelled()) return Complete(activation, {}, {});
    if (instruction.info.role == Role::kRecv) return Receive(activation);
    absl::InlinedVector<Value, 2> outputs(instruction.info.outputs.size());
    const std::span<Value> span(outputs.data(), outputs.size());
    const TimePoint start = step_.is_traced ? Clock::now() : TimePoint();
    Status status;
    try {
      status = Compute(activation, span);
    } catch (const std::bad_alloc&) {
      status = Error(StatusCode::kResourceExhausted, "out of memory");
    }
    std::ranges::fill(activation.inputs, Value());
    if (step_.is_traced && !activation.is_dead) Record(instruction, start);
    Complete(activation, status, span);
  }

  void End() {
    const Status status = step_.rendezvous->aborted().status();
    const auto done = std::move(done_);
    StatusOr<RunResult> outcome = status.ok() ? StatusOr<RunResult>(std::move(outcome_)) : status;
    delete this;
    done(std::move(outcome));
  }

 private:
  static std::string KeyOf(const Activation& activation) {
    return absl::StrCat(activation.instruction->key_prefix, activation.frame_id, ":",
                        activation.iteration_number);
  }

  static Status CheckType(const Value& value, const ops::Slot& slot) {
    if (!value.dead() && value.type() == slot.type) return {};
    return InvalidArgument("its output '", slot.arg->name, "' must be of type ",
                           TypeName(slot.type), ", but is ",
                           value.dead() ? "missing" : TypeName(value.type()));
  }

  Status ReadReferences(const Activation& activation) const {
    const Topology::NodeInfo& info = activation.instruction->info;
    for (size_t i = 0; i < activation.inputs.size(); ++i) {
      if (activation.inputs[i].is_tensor() || info.inputs[i].is_ref) continue;
      if (const auto* reference = activation.inputs[i].As<ops::Reference>()) {
        HR_ASSIGN_OR_RETURN(activation.inputs[i], reference->Read());
      }
    }
    return {};
  }

  Status Compute(const Activation& activation, std::span<Value> outputs) {
    const Executable::Instruction& instruction = *activation.instruction;
    const Role role = instruction.info.role;
    if (activation.is_dead)
      return role == Role::kSend ? step_.rendezvous->Send(KeyOf(activation), {}) : Status();
    HR_RETURN_IF_ERROR(ReadReferences(activation));
    switch (role) {
      case Role::kSend:
        return step_.rendezvous->Send(KeyOf(activation), std::move(activation.inputs[0]));
      case Role::kSwitch: {
        const Tensor& test = activation.inputs[1].tensor();
        if (!test.shape().empty())
          return InvalidArgument("its test must be a scalar, not ", test.Describe());
        outputs[test.data().data()[0] != 0 ? 1 : 0] = std::move(activation.inputs[0]);
        return {};
      }
      case Role::kMerge: {
        const auto live = std::ranges::find_if_not(activation.inputs, &Value::dead);
        const auto index = static_cast<int32_t>(live - activation.inputs.begin());
        outputs[0] = std::move(*live);
        outputs[1] = Tensor(DType::kInt32, {}, Buffer::CopyOf(RawBytes(index)));
        return {};
      }
      case Role::kArg:
        if (static_cast<size_t>(instruction.index) >= step_.args.size())
          return InvalidArgument("it is not fed");
        outputs[0] = step_.args[instruction.index];
        return CheckType(outputs[0], instruction.info.outputs[0]);
      case Role::kRetval: {
        if (static_cast<size_t>(instruction.index) >= step_.result_count)
          return InvalidArgument("it is not fetched");
        std::lock_guard lock(mutex_);
        outcome_.results[instruction.index] = std::move(activation.inputs[0]);
        return {};
      }
      default:
        return CallKernel(activation, outputs);
    }
  }

  Status CallKernel(const Activation& activation, std::span<Value> outputs) const {
    const Executable::Instruction& instruction = *activation.instruction;
    const size_t bytes = EstimatedBytes(activation.inputs);
    ops::Call call{executable_->device_context->device(), activation.inputs, outputs};
    const TimePoint start = Clock::now();
    HR_RETURN_IF_ERROR(instruction.kernel(call));
    const int64_t taken = std::chrono::nanoseconds(Clock::now() - start).count();
    const int64_t before = instruction.nanoseconds.load(std::memory_order_relaxed);
    instruction.nanoseconds.store((before + taken) / 2, std::memory_order_relaxed);
    instruction.input_bytes.store(bytes, std::memory_order_relaxed);
    for (size_t i = 0; i < outputs.size(); ++i) {
      HR_RETURN_IF_ERROR(CheckType(outputs[i], instruction.info.outputs[i]));
    }
    return {};
  }

  // A _Recv runs even if it is dead, because its _Send sends in any case.
  void Receive(const Activation& activation) {
    const std::string key = KeyOf(activation);
    const auto rendezvous = step_.rendezvous;  // The run may be over before Receive returns.
    if (step_.pull) step_.pull(activation.instruction->edge, key);
    const TimePoint start = step_.is_traced ? Clock::now() : TimePoint();
    rendezvous->Receive(key, [this, activation, start](StatusOr<Value> value) {
      if (!value.ok()) return Complete(activation, value.status(), {});
      if (step_.is_traced) Record(*activation.instruction, start);
      const Status status =
          value->dead() ? Status() : CheckType(*value, activation.instruction->info.outputs[0]);
      Complete(activation, status, {&*value, 1});
    });
  }

  void Record(const Executable::Instruction& instruction, TimePoint start) {
    constexpr std::chrono::microseconds kMicro(1);
    const Duration taken = Clock::now() - start;
    const auto since_1970 = std::chrono::system_clock::now().time_since_epoch() - taken;
    std::lock_guard lock(mutex_);
    if (outcome_.events.size() < kEventsMax) {
      outcome_.events.push_back({instruction.name, since_1970 / kMicro, taken / kMicro});
    }
  }

  void Complete(const Activation& activation, const Status& status, std::span<Value> outputs) {
    const Executable::Instruction& instruction = *activation.instruction;
    if (!status.ok())
      step_.rendezvous->Abort(AtNode(instruction.name, instruction.info.op->name, status));
    std::vector<Activation> ready;
    std::unique_lock lock(mutex_);
    if (!step_.rendezvous->aborted().cancelled()) flow_.Complete(activation, outputs, ready);
    unfinished_ += ready.size();
    const bool is_last = --unfinished_ == 0;
    lock.unlock();
    // An update would copy a variable whose old value was still held here.
    std::ranges::fill(outputs, Value());
    if (is_last) return End();
    if (!ready.empty()) ReadyQueue::Add(this, ready);
  }

  const std::shared_ptr<const Executable> executable_;
  const RunArgs step_;
  std::function<void(StatusOr<RunResult>)> done_;
  std::mutex mutex_;  // Guards all below.
  FlowState flow_;
  size_t unfinished_;
  RunResult outcome_;
};

void ReadyQueue::Drain(std::vector<ReadyNode> nodes, bool may_be_slow) {
  std::vector<ReadyNode>* const outer = std::exchange(current, &nodes);
  std::optional<ReadyNode>
      slow;  // A slow node runs after the quick ones, whose outputs other tasks may be waiting for.
  for (int count = 0; !nodes.empty() || slow; ++count) {
    if (nodes.empty()) {
      const ReadyNode node = *std::exchange(slow, std::nullopt);
      node.run->Perform(node.activation);
      continue;
    }
    const ReadyNode node = nodes.back();
    if (node.run->pool() && count >= kNodesBeforeYield) {
      if (slow) Post({*slow});
      Post(std::move(nodes));
      break;
    }
    nodes.pop_back();
    if (!node.run->pool() || !Run::IsSlow(node.activation)) {
      node.run->Perform(node.activation);
    } else if (may_be_slow && !slow) {
      slow = node;
    } else {
      Post({node});
    }
  }
  current = outer;
}

void ReadyQueue::Add(Run* run, std::span<const Activation> activations) {
  std::vector<ReadyNode> nodes;
  for (const Activation& activation : activations)
    (current ? *current : nodes).push_back({run, activation});
  if (!nodes.empty()) Drain(std::move(nodes), false);
}

void ReadyQueue::Post(std::vector<ReadyNode> nodes) {
  ThreadPool* pool = nodes.back().run->pool();
  pool->Post([nodes = std::move(nodes)]() mutable { Drain(std::move(nodes), true); });
}

}  // namespace

void Execute(std::shared_ptr<const Executable> executable, RunArgs step,
             std::function<void(StatusOr<RunResult>)> done) {
  std::vector<Activation> ready;
  auto* run = new Run(std::move(executable), std::move(step), std::move(done), ready);
  if (ready.empty()) return run->End();
  std::vector<ReadyNode> nodes;
  nodes.reserve(ready.size());
  for (const Activation& activation : ready) nodes.push_back({run, activation});
  ReadyQueue::Drain(std::move(nodes), false);
}

}  // namespace headrace::graph
