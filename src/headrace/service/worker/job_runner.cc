#include "headrace/service/worker/job_runner.h"

#include <new>

namespace headrace::service {
namespace {

constexpr Duration kLaneWorkTimeMax = std::chrono::milliseconds(2);
constexpr size_t kLaneWorkBytesMax = 1 << 20;
// A reply may be this many times the expected size, since declining a request costs a round trip.
constexpr uint64_t kOverrunMax = 2;
constexpr size_t kPausedMax = 8;
// Advancing an open lane by more batches than this probably costs more than reopening it.
constexpr uint64_t kCatchUpMax = 64;

// A job that runs out of memory must not end the process that serves the other jobs.
template <typename Body>
auto CatchingExhaustion(Body body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return Error(StatusCode::kResourceExhausted, "the worker ran out of memory");
  }
}

}  // namespace

JobRunner::JobRunner(const JobRunner& loaded, Contents contents)
    : seed_(loaded.seed_),
      threads_(loaded.threads_),
      environment_(loaded.environment_),
      times_(std::make_shared<StageTimes>(environment_)),
      program_(loaded.program_),
      contents_(contents) {
  times_->SetStages(program_->stage_names());
}

Status JobRunner::Load(const v1::Job& job, std::span<const Element> constants, Host* host,
                       const Importer* importer, const CacheOptions& cache) {
  Functions functions;
  if (job.pipeline().has_host_code()) {
    if (!host) return Error(StatusCode::kFailedPrecondition, "this worker cannot run Python");
    const uint32_t index = job.pipeline().host_code();
    if (index >= constants.size()) return InvalidArgument("the pipeline's code is missing");
    HR_ASSIGN_OR_RETURN(functions, host->Load(constants.subspan(index)));
  }
  HR_ASSIGN_OR_RETURN(program_, CatchingExhaustion([&] {
                        return Program::Build(job.pipeline(), job.division(), constants, functions,
                                              importer, cache);
                      }));
  times_->SetStages(program_->stage_names());
  return {};
}

Context JobRunner::MakeContext(uint64_t epoch, const Task& task) {
  return {.seed = seed_,
          .epoch = epoch,
          .threads = task.trace ? no_threads_ : threads_,
          .scratch = buffers_,
          .output = task.output ? *task.output : buffers_,
          .stop = task.stop,
          .granted = task.splits,
          .trace = task.trace,
          .yield = task.trace ? nullptr : task.yield,
          .contents = contents_};
}

StatusOr<Output> JobRunner::Compute(const v1::Fetch& fetch, int place, Context& context) const {
  if (fetch.supplied_size() == fetch.wanted().indices_size())
    context.supplied = &fetch.supplied(place);
  std::unique_ptr<Lane> lane;
  if (fetch.has_part()) {
    const v1::Fetch::Part& part = fetch.part();
    if (!program_->plan().indexed()) {
      HR_ASSIGN_OR_RETURN(lane, program_->OpenLane(part.lane(), ToPosition(part.position()),
                                                   context.WithoutPart()));
    }
    context.part = {part.first(), part.count()};
  }
  if (!lane) return program_->Compute(fetch.wanted().indices(place), context);
  HR_ASSIGN_OR_RETURN(std::optional<Output> output, lane->Next(context));
  if (!output) return ReplayDiffers(fetch.part().lane(), fetch.wanted().indices(place));
  return *std::move(output);
}

Packet JobRunner::Answer(const v1::Fetch& fetch, const Task& task) {
  const Stopwatch stopwatch(*times_);
  const TimePoint start = Now();
  Context context = MakeContext(fetch.epoch(), task);
  context.shift = {fetch.shift_pass(), fetch.shift_samples()};
  context.wants_stand_in = true;
  Packet packet;
  v1::Batches& reply = *packet.header.mutable_batches();
  const auto& tickets = fetch.wanted().tickets();
  // The reader has room for about this much. The latest batch predicts the next one's size.
  const uint64_t bytes_max = kOverrunMax * fetch.batch_bytes() * tickets.size();
  uint64_t bytes = 0;
  for (int i = 0; i < tickets.size(); ++i) {
    if (const uint64_t latest = latest_bytes_; bytes_max > 0 && bytes + latest > bytes_max) {
      reply.mutable_declined()->Add(tickets.begin() + i, tickets.end());
      reply.set_declined_bytes(std::max(latest, bytes / std::max(i, 1)));
      break;
    }
    StatusOr<Output> output = CatchingExhaustion([&] { return Compute(fetch, i, context); });
    if (!output.ok()) {
      reply.mutable_tickets()->Add(tickets.begin() + i, tickets.end());
      *reply.mutable_fault() = ToFault(output.status());
      break;
    }
    bytes += latest_bytes_ = output->value.ByteSize();
    AddBatch(packet, tickets[i], {*std::move(output)});
  }
  reply.set_compute_ns(Nanoseconds(Now() - start));
  times_->CountBatches(packet.elements.size());
  return packet;
}

LaneResult LaneRunner::RunIndexed(const LaneWork& work, const Task& task) {
  LaneResult result{.first = work.first};
  const TimePoint deadline = job_->Now() + kLaneWorkTimeMax;
  size_t bytes = 0;
  do {
    const uint64_t index = (work.first + result.batches.size()) * width_ + lane_.lane();
    if (index >= job_->program().plan().length) {
      result.end = Status();
      break;
    }
    v1::Fetch fetch;
    fetch.set_epoch(lane_.epoch());
    fetch.mutable_wanted()->add_indices(index);
    fetch.mutable_wanted()->add_tickets(index);
    Packet answer = job_->Answer(fetch, task);
    if (answer.elements.empty()) {
      result.end = FromFault(answer.header.batches().fault());
      result.end->Update(Error(StatusCode::kInternal, "batch ", index, " was not computed"));
      break;
    }
    bytes += answer.elements[0].ByteSize();
    result.batches.push_back({.output = {std::move(answer.elements[0])}});
  } while (result.batches.size() < work.count_max && bytes < work.bytes_max &&
           job_->Now() < deadline);
  return result;
}

LaneResult LaneRunner::Run(const LaneWork& work, const Task& task) {
  if (job_->program().plan().indexed()) return RunIndexed(work, task);
  const Context context = job_->MakeContext(lane_.epoch(), task);
  const Stopwatch stopwatch(job_->times());
  LaneResult result{.first = work.first};
  const StatusOr<bool> more = CatchingExhaustion([&] { return Fill(work, context, result); });
  const bool lacks_split = task.splits && more.status().code() == StatusCode::kAborted;
  if (!more.value_or(false) && !lacks_split) result.end = more.status();
  job_->times().CountBatches(result.batches.size());
  return result;
}

StatusOr<std::unique_ptr<Lane>> LaneRunner::Resume(const LaneWork& work, Context context) {
  context.trace = nullptr;  // These batches were computed before without a crash.
  const auto distance = [&](const Paused& paused) {
    return paused.next <= work.first ? work.first - paused.next : UINT64_MAX;
  };
  const auto nearest = std::ranges::min_element(paused_, {}, distance);
  if (nearest != paused_.end() && distance(*nearest) <= kCatchUpMax) {
    Paused paused = std::move(*nearest);
    paused_.erase(nearest);
    while (paused.next < work.first && paused.lane->Next(context).value_or(std::nullopt)) {
      ++paused.next;
    }
    if (paused.next == work.first && paused.lane->Save() == work.position) {
      return std::move(paused.lane);
    }
  }
  return job_->program().OpenLane(lane_.lane(), work.position, context);
}

StatusOr<bool> LaneRunner::Fill(const LaneWork& work, const Context& context, LaneResult& result) {
  HR_RETURN_IF_ERROR(context.Check());
  HR_ASSIGN_OR_RETURN(std::unique_ptr<Lane> lane, Resume(work, context));
  TimePoint now = job_->Now();
  const TimePoint deadline = now + kLaneWorkTimeMax;
  size_t bytes = 0;
  do {
    HR_ASSIGN_OR_RETURN(std::optional<Output> output, lane->Next(context));
    if (!output) {
      result.skips = lane->TakeSkips();
      return false;
    }
    bytes += output->value.ByteSize();
    const TimePoint start = std::exchange(now, job_->Now());
    result.batches.push_back({*std::move(output), lane->Save(), Nanoseconds(now - start)});
  } while (result.batches.size() < work.count_max &&
           bytes < std::min(work.bytes_max, kLaneWorkBytesMax) && now < deadline);
  result.skips = lane->TakeSkips();
  paused_.push_front({work.first + result.batches.size(), std::move(lane)});
  if (paused_.size() > kPausedMax) paused_.pop_back();
  return true;
}

}  // namespace headrace::service
