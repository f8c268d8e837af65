// A model of a stock TensorFlow client in an ordinary read, on fake time. For tests.
#pragma once

#include <algorithm>
#include <list>

#include "headrace/compat/tf_data/gateway/simulated_pool.h"

namespace headrace::compat::tf_data {

// Reads 64-bit integers. It calls its tasks in turn for as long as its buffer has room.
class StockReader {
 public:
  struct Options {
    int64_t client = 0;
    std::string trainer;
    Duration heartbeat_interval{};
    size_t buffer = 0;  // Zero: as long as the list of tasks.
    Caller call;
  };

  explicit StockReader(Options options) : options_(std::move(options)) {}

  int64_t client() const { return options_.client; }
  // Also those that are still in its buffer.
  const std::vector<int64_t>& received() const { return received_; }
  bool ended() const { return finished_ && calls_.empty(); }

  // Its trainer takes up to `count` elements.
  Status Step(TimePoint now, size_t count) {
    HR_RETURN_IF_ERROR(Beat(now));
    for (auto next = calls_.begin(); next != calls_.end();) {
      const auto& [task, call] = *next;
      if (!call->arrived()) {
        ++next;
        continue;
      }
      task->busy = false;
      if (!absl::IsUnavailable(call->response().status())) {
        HR_ASSIGN_OR_RETURN(const std::string bytes, call->response());
        task->ended = bytes == rpc::Joined(EndResponse());
        if (const std::optional<int64_t> number = NumberIn(bytes)) received_.push_back(*number);
      }
      next = calls_.erase(next);
    }
    taken_ = std::min(received_.size(), taken_ + count);
    const size_t room = options_.buffer > 0 ? options_.buffer : tasks_.size();
    for (size_t seen = 0; seen < tasks_.size() && !finished_; ++seen) {
      if (received_.size() - taken_ + calls_.size() >= room) break;
      const std::shared_ptr<Task>& task = tasks_[place_++ % tasks_.size()];
      if (task->busy || task->ended) continue;
      task->busy = true;
      stock_data::ElementRequest request;
      request.set_task(task->info.id());
      request.set_may_skip(true);
      request.set_trainer(options_.trainer);
      calls_.emplace_back(task, options_.call(task->info.address(), "GetElement", request));
    }
    return {};
  }

 private:
  struct Task {
    stock_data::HeartbeatResponse::Task info;
    bool busy = false;
    bool ended = false;
  };

  Status Beat(TimePoint now) {
    if (!beat_ && now >= next_beat_) {
      stock_data::HeartbeatRequest request;
      request.set_client(options_.client);
      beat_ = options_.call("", "ClientHeartbeat", request);
    }
    if (!beat_ || !beat_->arrived()) return {};
    const SimulatedCallPtr beat = std::exchange(beat_, nullptr);
    next_beat_ = now + options_.heartbeat_interval;
    if (absl::IsUnavailable(beat->response().status())) return {};
    HR_ASSIGN_OR_RETURN(const std::string bytes, beat->response());
    stock_data::HeartbeatResponse response;
    response.ParseFromString(bytes);
    finished_ |= response.finished();
    std::vector<std::shared_ptr<Task>> listed;
    for (const auto& info : response.tasks()) {
      const auto known =
          std::ranges::find(tasks_, info.id(), [](const auto& task) { return task->info.id(); });
      listed.push_back(known == tasks_.end() ? std::make_shared<Task>(Task{info}) : *known);
    }
    tasks_ = std::move(listed);
    return {};
  }

  Options options_;
  SimulatedCallPtr beat_;
  TimePoint next_beat_;
  bool finished_ = false;
  std::vector<std::shared_ptr<Task>> tasks_;
  size_t place_ = 0;
  std::list<std::pair<std::shared_ptr<Task>, SimulatedCallPtr>> calls_;
  std::vector<int64_t> received_;
  size_t taken_ = 0;
};

}  // namespace headrace::compat::tf_data
