// A model of a stock TensorFlow client in a coordinated read, on fake time. For tests.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>

#include "headrace/compat/tf_data/gateway/simulated_pool.h"

namespace headrace::compat::tf_data {

// Reads 64-bit integers. Of the ways in which a stock client may behave, it takes the worst.
class StockConsumer {
 public:
  struct Options {
    int64_t client = 0;
    int64_t index = 0;
    Duration heartbeat_interval{};
    size_t buffer = 0;  // Zero: as long as the list of tasks.
    Caller call;
  };

  explicit StockConsumer(Options options) : options_(std::move(options)), room_(options_.buffer) {}

  const std::vector<int64_t>& taken() const { return taken_; }

  // Its trainer takes elements until it has `wanted` in all.
  Status Step(TimePoint now, size_t wanted) {
    HR_RETURN_IF_ERROR(Beat(now));
    for (Slot& slot : slots_) HR_RETURN_IF_ERROR(Pursue(slot));
    for (; taken_.size() < wanted && !slots_.empty() && !slots_.front().call; slots_.pop_front()) {
      if (slots_.front().value) taken_.push_back(*slots_.front().value);
      awake_ = true;
    }
    while (awake_) awake_ = AskNext();
    return {};
  }

 private:
  struct Task {
    stock_data::HeartbeatResponse::Task info;
    bool busy = false;
    bool removed = false;
  };

  // A place in the buffer. A skip keeps its place until the trainer comes for an element.
  struct Slot {
    std::shared_ptr<Task> task;
    int64_t round = 0;
    SimulatedCallPtr call;  // Null once it is filled.
    int failures = 0;
    std::optional<int64_t> value;
  };

  Status Beat(TimePoint now) {
    if (!beat_ && now >= next_beat_) {
      stock_data::HeartbeatRequest request;
      request.set_client(options_.client);
      request.set_round(round_);
      if (limit_) request.set_blocked_round(*limit_);
      beat_ = options_.call("", "ClientHeartbeat", request);
    }
    if (!beat_ || !beat_->arrived()) return {};
    const SimulatedCallPtr beat = std::exchange(beat_, nullptr);
    next_beat_ = now + options_.heartbeat_interval;
    if (absl::IsUnavailable(beat->response().status())) return {};
    HR_RETURN_IF_ERROR(beat->response().status());
    stock_data::HeartbeatResponse response;
    response.ParseFromString(*beat->response());
    if (!response.has_block_round()) {
      limit_.reset();
      awake_ = true;
    } else if (round_ < response.block_round()) {
      limit_ = response.block_round();
    }
    return Relist(response);
  }

  Status Relist(const stock_data::HeartbeatResponse& response) {
    const auto id_of = [](const auto& task) { return task->info.id(); };
    for (size_t i = 0; i < tasks_.size();) {
      const auto& listed = response.tasks();
      if (std::ranges::count(listed, id_of(tasks_[i]), &stock_data::HeartbeatResponse::Task::id)) {
        ++i;
        continue;
      }
      tasks_.erase(tasks_.begin() + static_cast<ptrdiff_t>(i));
      if (i < place_) --place_;
      if (!tasks_.empty() && place_ == tasks_.size()) Advance();
    }
    for (const auto& info : response.tasks()) {
      if (std::ranges::count(tasks_, info.id(), id_of) > 0) continue;
      if (std::pair(round_, place_) > std::pair(info.first_round(), size_t{0})) {
        return DataError("a task is listed after its first round has begun");
      }
      tasks_.push_back(std::make_shared<Task>(Task{info}));
      awake_ = true;
    }
    // Once its buffer has shrunk, it may never grow again.
    if (options_.buffer == 0 && (!has_shrunk_ || tasks_.size() < room_)) {
      has_shrunk_ |= tasks_.size() < room_;
      room_ = tasks_.size();
    }
    return {};
  }

  void Advance() {
    if (++place_ < tasks_.size()) return;
    place_ = 0;
    ++round_;
  }

  // Looks at each task at most once. So with none to read, each waking takes it one round on.
  bool AskNext() {
    for (size_t seen = 0; seen < tasks_.size() && slots_.size() < room_; ++seen) {
      const std::shared_ptr<Task> task = tasks_[place_];
      const int64_t round = round_;
      if (task->busy || round >= limit_.value_or(INT64_MAX)) return false;
      Advance();
      if (task->removed || round < task->info.first_round()) continue;
      task->busy = true;
      Ask(slots_.emplace_back(Slot{task, round}));
      return true;
    }
    return false;
  }

  void Ask(Slot& slot) const {
    stock_data::ElementRequest request;
    request.set_task(slot.task->info.id());
    request.set_consumer(options_.index);
    request.set_round(slot.round);
    request.set_may_skip(true);
    slot.call = options_.call(slot.task->info.address(), "GetElement", request);
  }

  void AskToRemove(Slot& slot) const {
    stock_data::RemovalRequest request;
    request.set_task(slot.task->info.id());
    request.set_consumer(options_.index);
    request.set_round(slot.round);
    slot.call = options_.call("", "MaybeRemoveTask", request);
  }

  Status Pursue(Slot& slot) {
    if (!slot.call || !slot.call->arrived()) return {};
    const SimulatedCallPtr call = std::exchange(slot.call, nullptr);
    if (absl::IsUnavailable(call->response().status())) {
      ++slot.failures == 1 ? Ask(slot) : AskToRemove(slot);
      return {};
    }
    HR_ASSIGN_OR_RETURN(const std::string bytes, call->response());
    if (call->method() != kGetElement) {
      stock_data::Flag removed;
      removed.ParseFromString(bytes);
      if (!removed.value()) Ask(slot);
      slot.task->removed = removed.value();
    } else {
      slot.value = NumberIn(bytes);
    }
    slot.task->busy = slot.call != nullptr;
    awake_ |= !slot.task->busy;
    return {};
  }

  Options options_;
  SimulatedCallPtr beat_;
  TimePoint next_beat_;
  std::vector<std::shared_ptr<Task>> tasks_;
  int64_t round_ = 0;
  size_t place_ = 0;  // In `tasks_`.
  std::optional<int64_t> limit_;
  std::deque<Slot> slots_;
  size_t room_;
  bool has_shrunk_ = false;
  bool awake_ = false;
  std::vector<int64_t> taken_;
};

}  // namespace headrace::compat::tf_data
