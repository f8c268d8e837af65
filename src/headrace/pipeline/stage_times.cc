#include "headrace/pipeline/stage_times.h"

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

thread_local Stopwatch* current = nullptr;

}  // namespace

void StageTimes::SetStages(std::vector<std::string> names) {
  std::lock_guard lock(mutex_);
  helped_ = std::vector<std::atomic<int64_t>>(names.size());
  finished_.resize(names.size());
  taken_.resize(names.size());
  names_ = std::move(names);
}

StageTimes::Reading StageTimes::Take() {
  std::lock_guard lock(mutex_);
  Reading reading{.names = names_, .batches = batches_.exchange(0)};
  const int64_t now = Ticks();
  for (size_t i = 0; i < names_.size(); ++i) {
    int64_t total = finished_[i];
    for (const Stopwatch* stopwatch : running_) {
      const int64_t ticks = stopwatch->ticks_[i].load(std::memory_order_relaxed);
      total += ticks < 0 ? ticks + now : ticks;
    }
    const int64_t own = std::max<int64_t>(0, total - taken_[i]);
    taken_[i] += own;
    reading.serial += Duration(own);
    reading.stages.emplace_back(own + helped_[i].exchange(0));
  }
  return reading;
}

Stopwatch::Stopwatch(StageTimes& times)
    : times_(times), outer_(std::exchange(current, this)), ticks_(times.helped_.size()) {
  if (outer_) outer_stage_ = outer_->SwitchTo(StageNumber::kNone);
  SwitchTo(static_cast<StageNumber>(ticks_.size() - 1));
  std::lock_guard lock(times_.mutex_);
  times_.running_.push_back(this);
}

Stopwatch::~Stopwatch() {
  SwitchTo(StageNumber::kNone);
  current = outer_;
  if (outer_) outer_->SwitchTo(outer_stage_);
  std::lock_guard lock(times_.mutex_);
  std::erase(times_.running_, this);
  for (size_t i = 0; i < ticks_.size(); ++i) times_.finished_[i] += ticks_[i];
}

StageNumber Stopwatch::SwitchTo(StageNumber stage) {
  const auto add = [&](StageNumber number, int64_t amount) {
    if (number == StageNumber::kNone) return;
    std::atomic<int64_t>& ticks = ticks_[static_cast<size_t>(number)];
    ticks.store(ticks.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  };
  const int64_t now = times_.Ticks();
  add(stage_, now);
  add(stage, -now);
  return std::exchange(stage_, stage);
}

Status Stopwatch::ParallelFor(ThreadPool& threads, size_t count,
                              const std::function<Status(size_t)>& body) {
  Stopwatch* const caller = current;
  if (!caller || caller->stage_ == StageNumber::kNone) return threads.ParallelFor(count, body);
  StageTimes& times = caller->times_;
  std::atomic<int64_t>& helped = times.helped_[static_cast<size_t>(caller->stage_)];
  return threads.ParallelFor(count, [&](size_t i) {
    if (current == caller) return body(i);
    const int64_t start = times.Ticks();
    Status status = body(i);
    helped += times.Ticks() - start;
    return status;
  });
}

WithoutStopwatch::WithoutStopwatch() : hidden_(std::exchange(current, nullptr)) {}

WithoutStopwatch::~WithoutStopwatch() { current = hidden_; }

InStage::InStage(StageNumber stage) : stopwatch_(current) {
  if (stopwatch_) outer_ = stopwatch_->SwitchTo(stage);
}

InStage::~InStage() {
  if (stopwatch_) stopwatch_->SwitchTo(outer_);
}

}  // namespace headrace
