#include "headrace/service/worker/lane_handler.h"

#include <stop_token>
#include <utility>

#include "headrace/service/worker/split_queue.h"

namespace headrace::service {

// What computes a lane. It ends with the lane.
struct LaneTask {
  LaneTask() = default;
  LaneTask(const LaneTask&) = delete;
  ~LaneTask() { stop.request_stop(); }

  std::shared_ptr<LaneRunner> runner;
  std::stop_source stop;
  // The rest is for an on-demand plan.
  std::shared_ptr<SplitQueue> splits;
  uint64_t told_reached = 0;
  std::optional<LaneWork> blocked;  // It begins once the reader has sent another split.
};

Status LaneHandler::Follow(LinkId link, const v1::Open& reader, const v1::Follow& follow) {
  const Plan& plan = context_.runner->program().plan();
  for (const v1::Follow::Settings& settings : follow.settings()) {
    if (!plan.HasLane(settings.lane().lane())) {
      return InvalidArgument("the job has no lane ", settings.lane().lane());
    }
  }
  HR_RETURN_IF_ERROR(table_.Follow(link, reader, follow, plan.lanes));
  for (const v1::Follow::Settings& settings : follow.settings()) {
    if (plan.on_demand) HR_RETURN_IF_ERROR(AddSplits(settings));
  }
  Serve();
  return {};
}

// Capturing `this` is safe here and in Compute: a lane never outlives its handler.
LaneTask& LaneHandler::TaskOf(const LanePtr& lane) {
  if (lane->task) return *lane->task;
  LaneTask& task = *(lane->task = std::make_shared<LaneTask>());
  task.runner = context_.Make<LaneRunner>(context_.runner, lane->ref());
  if (!context_.runner->program().plan().on_demand) return task;
  const auto on_blocked = [this, &loop = context_.worker.loop, weak = std::weak_ptr(lane)] {
    loop.Post([this, weak] {
      if (const LanePtr blocked = weak.lock()) RequestSplits(*blocked);
    });
  };
  task.splits = std::make_shared<SplitQueue>(context_.worker.reader_timeout, on_blocked);
  return task;
}

Status LaneHandler::AddSplits(const v1::Follow::Settings& settings) {
  const LanePtr lane = table_.Find(settings.lane());
  if (!lane) return InvalidArgument("a lane is not followed");
  LaneTask& task = TaskOf(lane);
  HR_RETURN_IF_ERROR(task.splits->Add(settings.splits(), settings.ranges_before()));
  if (settings.has_start()) task.told_reached = 0;
  RequestSplits(*lane);
  if (auto work = std::exchange(task.blocked, std::nullopt)) Compute(lane, *std::move(work));
  return {};
}

void LaneHandler::RequestSplits(const FollowedLane& lane) {
  const uint64_t reached = lane.task->splits->reached();
  if (std::exchange(lane.task->told_reached, reached) == reached) return;
  v1::Header header;
  *header.mutable_split_request()->mutable_lane() = lane.ref();
  header.mutable_split_request()->set_reached(reached);
  for (const Subscription* subscription : lane.subscriptions()) {
    context_.worker.loop.Send(subscription->reader->link, header);
  }
}

void LaneHandler::Withdraw(LinkId link) {
  table_.Withdraw(link);
  Serve();
}

void LaneHandler::OnTick() {
  table_.OnTick();
  Serve();
}

void LaneHandler::Serve() {
  for (bool has_read_cache = true; std::exchange(has_read_cache, false);) {
    Effects effects;
    for (auto& [lane, work] : table_.Serve(effects)) {
      std::optional<LaneResult> known = context_.shares ? ReadCache(*lane, work) : std::nullopt;
      has_read_cache |= known.has_value();
      known ? table_.Add(*lane, *std::move(known)) : Compute(lane, std::move(work));
    }
    context_.worker.loop.Apply(effects);
  }
}

void LaneHandler::Compute(const LanePtr& lane, LaneWork work) {
  LaneTask& state = TaskOf(lane);
  if (state.splits && state.splits->blocked()) {
    state.blocked = std::move(work);
    return;
  }
  v1::Trace request;
  *request.mutable_lane() = lane->ref();
  // The batches may go to any reader, so they are not made in one reader's shared memory.
  context_.Run([this, &worker = context_.worker, weak = std::weak_ptr(lane), runner = state.runner,
                splits = state.splits, stop = state.stop.get_token(), work = std::move(work),
                tracing = lane->TracingLinks(), request = std::move(request),
                yield = context_.MakeYield()] {
    LaneResult result;
    worker.tracer.Run(tracing, request, {.stop = stop, .splits = splits.get(), .yield = yield},
                      [&](const Task& task) { result = runner->Run(work, task); });
    worker.loop.Post([this, weak, result = std::move(result)]() mutable {
      LanePtr served = weak.lock();
      if (!served) return;
      if (context_.shares) WriteCache(*served, result);
      if (served->task->splits) RequestSplits(*served);
      table_.Add(*served, std::move(result));
      served = nullptr;
      Serve();
    });
  });
}

std::optional<LaneResult> LaneHandler::ReadCache(const FollowedLane& lane,
                                                 const LaneWork& work) const {
  LaneResult result{.first = work.first};
  BatchCache::Key key{context_.number, KeyOf(lane.ref()), work.first};
  for (size_t bytes = 0; result.batches.size() < work.count_max && bytes <= work.bytes_max;) {
    const BatchCache::Entry* entry = context_.cache->Find(key);
    if (entry && !*entry) result.end = Status();
    if (!entry || !*entry) break;
    bytes += result.batches.emplace_back(**entry).output.value.ByteSize();
    ++key.index;
  }
  if (result.batches.empty() && !result.end) return std::nullopt;
  return result;
}

void LaneHandler::WriteCache(const FollowedLane& lane, const LaneResult& result) {
  BatchCache::Key key{context_.number, KeyOf(lane.ref()), result.first};
  for (const LaneResult::Batch& batch : result.batches) {
    context_.cache->Add(key, batch);
    ++key.index;
  }
  if (result.end && result.end->ok()) context_.cache->Add(key, std::nullopt);
}

}  // namespace headrace::service
