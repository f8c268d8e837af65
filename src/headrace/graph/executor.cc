#include "headrace/graph/executor.h"

#include <algorithm>

#include "headrace/base/clock.h"
#include "headrace/base/thread_pool.h"
#include "headrace/graph/flow_state.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/variables.h"

namespace headrace::graph {
namespace {

using Task = FlowState::Task;

// Handing a node to another thread costs about this much.
constexpr int64_t kQuickNanoseconds = 15'000;
// A node whose inputs have grown by more than this may have become slow.
constexpr size_t kGrowthBytes = 16 << 10;
constexpr size_t kShapeBytesMax = 64;
constexpr double kItemsMax = 1e12;
// A thread runs this many nodes before it lets others have a turn.
constexpr int kTurnNodes = 512;

class Run;

struct Job {
  Run* run = nullptr;
  Task task;
};

// The nodes that one thread is to run. A value that arrives meanwhile adds to them, which keeps the
// stack shallow.
class Shift {
 public:
  // On one of the pool's threads if `may_be_slow`.
  static void Work(std::vector<Job> jobs, bool may_be_slow);
  // Adds to the calling thread's shift, or works one.
  static void Add(Run* run, std::span<const Task> tasks);

 private:
  static void Post(std::vector<Job> jobs);

  static inline thread_local std::vector<Job>* current = nullptr;
};

// A few integers may be the shape of a result, so they count for as many items as that would have.
size_t WeightOf(const Tensor& tensor) {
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

size_t WeightOf(std::span<const Value> values) {
  size_t bytes = 0;
  for (const Value& value : values) {
    if (value.is_tensor()) bytes += WeightOf(value.tensor());
  }
  return bytes;
}

// It deletes itself when its last task has ended.
class Run {
 public:
  Run(std::shared_ptr<const Program> program, Step step,
      std::function<void(StatusOr<Outcome>)> done, std::vector<Task>& ready)
      : program_(std::move(program)),
        step_(std::move(step)),
        done_(std::move(done)),
        flow_(*program_, ready),
        unfinished_(ready.size()) {
    outcome_.results.resize(step_.result_count);
  }

  ThreadPool* pool() const { return program_->site->device().pool; }

  static bool IsSlow(const Task& task) {
    const Program::Instruction& instruction = *task.instruction;
    if (task.is_dead || instruction.facts.role != Role::kCompute) return false;
    return instruction.nanoseconds.load(std::memory_order_relaxed) > kQuickNanoseconds ||
           WeightOf(task.inputs) >
               instruction.input_bytes.load(std::memory_order_relaxed) + kGrowthBytes;
  }

  void Perform(const Task& task) {
    const Program::Instruction& instruction = *task.instruction;
    if (step_.rendezvous->aborted().cancelled()) return Complete(task, {}, {});
    if (instruction.facts.role == Role::kRecv) return Receive(task);
    absl::InlinedVector<Value, 2> outputs(instruction.facts.outputs.size());
    const std::span<Value> span(outputs.data(), outputs.size());
    const TimePoint start = step_.is_traced ? Clock::now() : TimePoint();
    Status status;
    try {
      status = Compute(task, span);
    } catch (const std::bad_alloc&) {
      status = Error(StatusCode::kResourceExhausted, "out of memory");
    }
    std::ranges::fill(task.inputs, Value());
    if (step_.is_traced && !task.is_dead) Record(instruction, start);
    Complete(task, status, span);
  }

  void End() {
    const Status status = step_.rendezvous->aborted().status();
    const auto done = std::move(done_);
    StatusOr<Outcome> outcome = status.ok() ? StatusOr<Outcome>(std::move(outcome_)) : status;
    delete this;
    done(std::move(outcome));
  }

 private:
  static std::string KeyOf(const Task& task) {
    return absl::StrCat(task.instruction->key_prefix, task.frame_id, ":", task.turn);
  }

  static Status CheckType(const Value& value, const ops::Slot& slot) {
    if (!value.dead() && value.type() == slot.type) return {};
    return InvalidArgument("its output '", slot.arg->name, "' must be of type ",
                           TypeName(slot.type), ", but is ",
                           value.dead() ? "missing" : TypeName(value.type()));
  }

  Status ReadReferences(const Task& task) const {
    const Wiring::Facts& facts = task.instruction->facts;
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      if (task.inputs[i].is_tensor() || facts.inputs[i].is_ref) continue;
      if (const auto* reference = task.inputs[i].As<ops::Reference>()) {
        HR_ASSIGN_OR_RETURN(task.inputs[i], reference->Read());
      }
    }
    return {};
  }

  Status Compute(const Task& task, std::span<Value> outputs) {
    const Program::Instruction& instruction = *task.instruction;
    const Role role = instruction.facts.role;
    if (task.is_dead)
      return role == Role::kSend ? step_.rendezvous->Send(KeyOf(task), {}) : Status();
    HR_RETURN_IF_ERROR(ReadReferences(task));
    switch (role) {
      case Role::kSend:
        return step_.rendezvous->Send(KeyOf(task), std::move(task.inputs[0]));
      case Role::kSwitch: {
        const Tensor& test = task.inputs[1].tensor();
        if (!test.shape().empty())
          return InvalidArgument("its test must be a scalar, not ", test.Describe());
        outputs[test.data().data()[0] != 0 ? 1 : 0] = std::move(task.inputs[0]);
        return {};
      }
      case Role::kMerge: {
        const auto live = std::ranges::find_if_not(task.inputs, &Value::dead);
        const auto index = static_cast<int32_t>(live - task.inputs.begin());
        outputs[0] = std::move(*live);
        outputs[1] = Tensor(DType::kInt32, {},
                            Buffer::CopyOf({reinterpret_cast<const char*>(&index), sizeof index}));
        return {};
      }
      case Role::kArg:
        if (static_cast<size_t>(instruction.index) >= step_.args.size())
          return InvalidArgument("it is not fed");
        outputs[0] = step_.args[instruction.index];
        return CheckType(outputs[0], instruction.facts.outputs[0]);
      case Role::kRetval: {
        if (static_cast<size_t>(instruction.index) >= step_.result_count)
          return InvalidArgument("it is not fetched");
        std::lock_guard lock(mutex_);
        outcome_.results[instruction.index] = std::move(task.inputs[0]);
        return {};
      }
      default:
        return CallKernel(task, outputs);
    }
  }

  Status CallKernel(const Task& task, std::span<Value> outputs) const {
    const Program::Instruction& instruction = *task.instruction;
    const size_t bytes = WeightOf(task.inputs);
    ops::Call call{program_->site->device(), task.inputs, outputs};
    const TimePoint start = Clock::now();
    HR_RETURN_IF_ERROR(instruction.kernel(call));
    const int64_t taken = std::chrono::nanoseconds(Clock::now() - start).count();
    const int64_t before = instruction.nanoseconds.load(std::memory_order_relaxed);
    instruction.nanoseconds.store((before + taken) / 2, std::memory_order_relaxed);
    instruction.input_bytes.store(bytes, std::memory_order_relaxed);
    for (size_t i = 0; i < outputs.size(); ++i) {
      HR_RETURN_IF_ERROR(CheckType(outputs[i], instruction.facts.outputs[i]));
    }
    return {};
  }

  // It runs even if it is dead, since its sender does.
  void Receive(const Task& task) {
    const std::string key = KeyOf(task);
    const auto rendezvous = step_.rendezvous;  // The run may be over before Receive returns.
    if (step_.pull) step_.pull(task.instruction->crossing, key);
    const TimePoint start = step_.is_traced ? Clock::now() : TimePoint();
    rendezvous->Receive(key, [this, task, start](StatusOr<Value> value) {
      if (!value.ok()) return Complete(task, value.status(), {});
      if (step_.is_traced) Record(*task.instruction, start);
      const Status status =
          value->dead() ? Status() : CheckType(*value, task.instruction->facts.outputs[0]);
      Complete(task, status, {&*value, 1});
    });
  }

  void Record(const Program::Instruction& instruction, TimePoint start) {
    constexpr std::chrono::microseconds kMicro(1);
    const Duration taken = Clock::now() - start;
    const auto since_1970 = std::chrono::system_clock::now().time_since_epoch() - taken;
    std::lock_guard lock(mutex_);
    if (outcome_.events.size() < kEventsMax) {
      outcome_.events.push_back({instruction.name, since_1970 / kMicro, taken / kMicro});
    }
  }

  void Complete(const Task& task, const Status& status, std::span<Value> outputs) {
    const Program::Instruction& instruction = *task.instruction;
    if (!status.ok())
      step_.rendezvous->Abort(AtNode(instruction.name, instruction.facts.op->name, status));
    std::vector<Task> ready;
    std::unique_lock lock(mutex_);
    if (!step_.rendezvous->aborted().cancelled()) flow_.Complete(task, outputs, ready);
    unfinished_ += ready.size();
    const bool is_last = --unfinished_ == 0;
    lock.unlock();
    // An update would copy a variable whose old value was still held here.
    std::ranges::fill(outputs, Value());
    if (is_last) return End();
    if (!ready.empty()) Shift::Add(this, ready);
  }

  const std::shared_ptr<const Program> program_;
  const Step step_;
  std::function<void(StatusOr<Outcome>)> done_;
  std::mutex mutex_;  // Guards all below.
  FlowState flow_;
  size_t unfinished_;
  Outcome outcome_;
};

void Shift::Work(std::vector<Job> jobs, bool may_be_slow) {
  std::vector<Job>* const outer = std::exchange(current, &jobs);
  std::optional<Job> slow;  // It waits for the quick ones, which may send others their inputs.
  for (int count = 0; !jobs.empty() || slow; ++count) {
    if (jobs.empty()) {
      const Job job = *std::exchange(slow, std::nullopt);
      job.run->Perform(job.task);
      continue;
    }
    const Job job = jobs.back();
    if (job.run->pool() && count >= kTurnNodes) {
      if (slow) Post({*slow});
      Post(std::move(jobs));
      break;
    }
    jobs.pop_back();
    if (!job.run->pool() || !Run::IsSlow(job.task)) {
      job.run->Perform(job.task);
    } else if (may_be_slow && !slow) {
      slow = job;
    } else {
      Post({job});
    }
  }
  current = outer;
}

void Shift::Add(Run* run, std::span<const Task> tasks) {
  std::vector<Job> jobs;
  for (const Task& task : tasks) (current ? *current : jobs).push_back({run, task});
  if (!jobs.empty()) Work(std::move(jobs), false);
}

void Shift::Post(std::vector<Job> jobs) {
  ThreadPool* pool = jobs.back().run->pool();
  pool->Post([jobs = std::move(jobs)]() mutable { Work(std::move(jobs), true); });
}

}  // namespace

void Execute(std::shared_ptr<const Program> program, Step step,
             std::function<void(StatusOr<Outcome>)> done) {
  std::vector<Task> ready;
  auto* run = new Run(std::move(program), std::move(step), std::move(done), ready);
  if (ready.empty()) return run->End();
  std::vector<Job> jobs;
  jobs.reserve(ready.size());
  for (const Task& task : ready) jobs.push_back({run, task});
  Shift::Work(std::move(jobs), false);
}

}  // namespace headrace::graph
