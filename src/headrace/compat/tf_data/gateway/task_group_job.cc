#include "headrace/compat/tf_data/gateway/task_group_job.h"

#include "headrace/rpc/retry.h"
#include "headrace/service/worker/compute_lane_handler.h"

namespace headrace::compat::tf_data {
namespace {

constexpr int kCrashesMax = 4;

Status Crashed(const char* doing) {
  return DataError(kCrashesMax, " processes died while ", doing,
                   "; a stage probably crashes the process or runs it out of memory");
}

constexpr size_t kChunkBytesMax = 1 << 20;

// The work for a lane's next chunk. None at the lane's end.
std::optional<service::LaneWork> WorkFrom(const Plan& plan, const Position& from,
                                          uint64_t count_max) {
  service::LaneWork work{.bytes_max = kChunkBytesMax};
  if (!from.empty()) {
    work.first = from[0];
    work.position.assign(from.begin() + 1, from.end());
  }
  // A plan with a final skip or take has only one lane here. See Dataset::Publish.
  const uint64_t limit = plan.take == kEndless ? kEndless : plan.skip + plan.take;
  if (work.first >= limit) return std::nullopt;
  work.count_max = std::min(count_max, limit - work.first);
  return work;
}

// Encodes the batches, but leaves out the lane's first `skip` outputs.
EncodedChunk EncodeChunk(const Position& from, const service::LaneResult& result, uint64_t skip) {
  EncodedChunk chunk{.next = from, .end = result.end};
  uint64_t count = CountBefore(from);
  for (const service::LaneResult::Batch& batch : result.batches) {
    Position before = std::exchange(chunk.next, batch.after);
    chunk.next.insert(chunk.next.begin(), ++count);
    if (count <= skip) continue;
    StatusOr<rpc::Payload> response = ElementResponse(batch.output.value);
    if (!response.ok()) {
      chunk.end = response.status();
      break;
    }
    chunk.items.push_back({*std::move(response), std::move(before), chunk.next});
  }
  return chunk;
}

}  // namespace

TaskGroupJob::TaskGroupJob(service::WorkerContext& worker, const v1::Job& job,
                           std::vector<Element> constants, std::function<void()> on_loaded)
    : worker_(worker), on_loaded_(std::move(on_loaded)) {
  if (worker.NeedsProcess(job)) {
    *load_.header.mutable_load()->mutable_job() = job;
    load_.elements = std::move(constants);
    // If this fails, so does the process's load.
    plan_ = PlanPipeline(job.pipeline(), job.division()).value_or(Plan());
    StartProcess();
    return;
  }
  context_.emplace(service::JobContext::For(worker, job));
  context_->Run([this, &worker, stop = stop_.get_token(), runner = context_->runner, job,
                 constants = std::move(constants)] {
    if (stop.stop_requested()) return;
    const Status status = runner->Load(job, constants, worker.options.host, worker.options.importer,
                                       worker.options.disk_cache);
    worker.loop.Post([this, stop, status] {
      if (stop.stop_requested()) return;
      if (status.ok()) plan_ = context_->runner->program().plan();
      OnLoaded(status);
    });
  });
}

void TaskGroupJob::StartProcess() {
  const auto on_loaded = [this](const v1::JobState& state) {
    OnLoaded(service::FromFault(state.fault()));
  };
  // With an empty id, the work counts in the worker's statistics but in no job's.
  process_.emplace(worker_, "", load_,
                   service::JobProcess::Events{on_loaded, nullptr,
                                               std::bind_front(&TaskGroupJob::OnProcessEnd, this)});
}

void TaskGroupJob::OnLoaded(const Status& status) {
  loaded_ = status;
  is_ready_ = status.ok();
  crashes_while_loading_ = 0;
  for (Lane* lane : lanes_) {
    if (lane->asked_) lane->Ask();
  }
  on_loaded_();
}

void TaskGroupJob::OnProcessEnd(const Status& reason) {
  const bool was_ready = std::exchange(is_ready_, false);
  const bool crashed = reason.code() == StatusCode::kUnavailable;
  for (Lane* lane : lanes_) {
    lane->link_ = service::LinkId::kNone;
    lane->crashes_ += was_ready && crashed && lane->asked_ ? 1 : 0;
  }
  process_.reset();
  if (!rpc::IsPreemption(reason)) return OnLoaded(reason);
  if (!was_ready && ++crashes_while_loading_ >= kCrashesMax) {
    return OnLoaded(Crashed("loading the pipeline"));
  }
  StartProcess();
}

void TaskGroupJob::OnTick(TimePoint now) {
  if (process_) process_->OnTick(now);
}

TaskGroupJob::Lane::Lane(TaskGroupJob& job, v1::LaneRef ref, uint32_t width)
    : job_(job), ref_(std::move(ref)), width_(width) {
  job_.lanes_.insert(this);
  if (job.context_)
    runner_ = job.context_->Make<service::LaneRunner>(job.context_->runner, ref_, width_);
}

TaskGroupJob::Lane::~Lane() {
  stop_.request_stop();
  if (link_ != service::LinkId::kNone) job_.process_->Disconnect(link_);
  job_.lanes_.erase(this);
}

void TaskGroupJob::Lane::Compute(Position from, uint64_t count_max,
                                 std::function<void(EncodedChunk)> done) {
  from_ = std::move(from);
  done_ = std::move(done);
  std::optional<service::LaneWork> work = WorkFrom(job_.plan_, from_, count_max);
  if (!work) return Finish([] { return service::LaneResult{.end = Status()}; });
  if (!runner_) {
    asked_ = std::move(work);
    return Ask();
  }
  Finish([runner = runner_, work = *std::move(work),
          task = service::Task{.stop = stop_.get_token(), .yield = job_.context_->MakeYield()}] {
    return runner->Run(work, task);
  });
}

void TaskGroupJob::Lane::Ask() {
  const Status failure = crashes_ < kCrashesMax ? *job_.loaded_ : Crashed("computing an element");
  if (!failure.ok()) {
    asked_.reset();
    return Finish([failure] { return service::LaneResult{.end = failure}; });
  }
  if (!job_.is_ready_) return;
  if (link_ == service::LinkId::kNone) {
    v1::Open open;
    open.set_timeout_ms(service::Milliseconds(service::kDefaultWorkerTimeout));
    link_ = job_.process_->Connect(std::move(open), [this](service::Packet answer) {
      if (!answer.header.has_progress()) return;
      asked_.reset();
      crashes_ = 0;
      Finish([answer = std::move(answer)] { return service::ComputeLaneResult(answer); });
    });
  }
  job_.worker_.loop.Send(link_, service::ComputeLaneRequest(ref_, width_, *asked_));
}

// The lane exists until `stop` is requested.
void TaskGroupJob::Lane::Finish(std::function<service::LaneResult()> make) {
  std::function<void()> task = [this, &loop = job_.worker_.loop, stop = stop_.get_token(),
                                from = from_, skip = job_.plan_.skip, make = std::move(make)] {
    if (stop.stop_requested()) return;
    loop.Post([this, stop, chunk = EncodeChunk(from, make(), skip)]() mutable {
      if (!stop.stop_requested()) std::exchange(done_, nullptr)(std::move(chunk));
    });
  };
  job_.context_ ? job_.context_->Run(std::move(task)) : job_.worker_.threads.Post(std::move(task));
}

}  // namespace headrace::compat::tf_data
