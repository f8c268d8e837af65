#include "headrace/compat/tf_data/gateway/post_job.h"

#include "headrace/rpc/retry.h"
#include "headrace/service/worker/stretch_desk.h"

namespace headrace::compat::tf_data {
namespace {

constexpr int kCrashesMax = 4;

Status Crashed(const char* doing) {
  return DataError(kCrashesMax, " processes died while ", doing,
                   "; a stage probably crashes the process or runs it out of memory");
}

}  // namespace

PostJob::PostJob(service::Workshop& shop, const v1::Job& job, std::vector<Element> constants,
                 std::function<void()> on_loaded)
    : shop_(shop), on_loaded_(std::move(on_loaded)) {
  if (shop.NeedsProcess(job)) {
    *load_.header.mutable_load()->mutable_job() = job;
    load_.elements = std::move(constants);
    // If this fails, so does the process's load.
    plan_ = PlanPipeline(job.pipeline(), job.division()).value_or(Plan());
    StartProcess();
    return;
  }
  bench_.emplace(service::Bench::For(shop, job));
  bench_->Run([this, &shop, stop = stop_.get_token(), runner = bench_->runner, job,
               constants = std::move(constants)] {
    if (stop.stop_requested()) return;
    const Status status = runner->Load(job, constants, shop.options.host, shop.options.importer);
    shop.board.Post([this, stop, status] {
      if (stop.stop_requested()) return;
      if (status.ok()) plan_ = bench_->runner->program().plan();
      OnLoaded(status);
    });
  });
}

void PostJob::StartProcess() {
  const auto on_loaded = [this](const v1::JobState& state) {
    OnLoaded(service::FromFault(state.fault()));
  };
  // Work without an id counts for the worker, and for no reader's job.
  process_.emplace(shop_, "", load_,
                   service::JobProcess::Events{on_loaded, nullptr,
                                               std::bind_front(&PostJob::OnProcessEnd, this)});
}

void PostJob::OnLoaded(const Status& status) {
  loaded_ = status;
  is_ready_ = status.ok();
  crashes_while_loading_ = 0;
  for (Lane* lane : lanes_) {
    if (lane->asked_) lane->Ask();
  }
  on_loaded_();
}

void PostJob::OnProcessEnd(const Status& reason) {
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

void PostJob::OnTick(TimePoint now) {
  if (process_) process_->OnTick(now);
}

PostJob::Lane::Lane(PostJob& job, v1::LaneRef ref, uint32_t width)
    : job_(job), ref_(std::move(ref)), width_(width) {
  job_.lanes_.insert(this);
  if (job.bench_) runner_ = job.bench_->Make<service::LaneRunner>(job.bench_->runner, ref_, width_);
}

PostJob::Lane::~Lane() {
  stop_.request_stop();
  if (link_ != service::LinkId::kNone) job_.process_->Disconnect(link_);
  job_.lanes_.erase(this);
}

void PostJob::Lane::Compute(Position from, uint64_t count_max, std::function<void(Stretch)> done) {
  from_ = std::move(from);
  done_ = std::move(done);
  std::optional<service::LaneWork> work = WorkFrom(job_.plan_, from_, count_max);
  if (!work) return Finish([] { return service::LaneResult{.end = Status()}; });
  if (!runner_) {
    asked_ = std::move(work);
    return Ask();
  }
  Finish([runner = runner_, work = *std::move(work),
          task = service::Task{.stop = stop_.get_token(), .give_way = job_.bench_->GiveWay()}] {
    return runner->Run(work, task);
  });
}

void PostJob::Lane::Ask() {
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
      Finish([answer = std::move(answer)] { return service::StretchResult(answer); });
    });
  }
  job_.shop_.board.Send(link_, service::StretchRequest(ref_, width_, *asked_));
}

// The lane exists for as long as `stop` is not requested.
void PostJob::Lane::Finish(std::function<service::LaneResult()> make) {
  std::function<void()> task = [this, &board = job_.shop_.board, stop = stop_.get_token(),
                                from = from_, skip = job_.plan_.skip, make = std::move(make)] {
    if (stop.stop_requested()) return;
    board.Post([this, stop, stretch = ToStretch(from, make(), skip)]() mutable {
      if (!stop.stop_requested()) std::exchange(done_, nullptr)(std::move(stretch));
    });
  };
  job_.bench_ ? job_.bench_->Run(std::move(task)) : job_.shop_.threads.Post(std::move(task));
}

}  // namespace headrace::compat::tf_data
