#include "headrace/service/reader/schedule.h"

#include <xxhash.h>

#include <algorithm>

#include "headrace/service/reader/spread.h"
#include "headrace/tensor/stack.h"

namespace headrace::service {
namespace {

// Small, quick batches share a request, up to these limits.
constexpr size_t kChunkMax = 256;
constexpr size_t kChunkBytesMax = 512 << 10;
constexpr double kChunkNanosecondsMax = 2e6;

constexpr size_t kPendingMax = 4096;
// When a host goes down, its workers' links close one after another. Without this pause, a batch
// would move from each to the next and be blamed for all of their crashes.
constexpr int kBackoffTicks = 2;

std::unique_ptr<FetchStrategy> MakeStrategy(ReadContext& context) {
  if (context.plan.indexed()) return MakeIndexedStrategy(context);
  return context.plan.on_demand ? MakeOnDemandStrategy(context) : MakeLaneStrategy(context);
}

ReadOptions Settled(ReadOptions options, const Plan& plan) {
  options.share = ResolveLastStep(options.share, plan);
  return options;
}

// In an indexed plan. See Program::Compute.
bool IsStandIn(const PendingBatch& pending) {
  return pending.result && pending.result->ok() && (*pending.result)->valid_rows == 0 &&
         !pending.padding;
}

}  // namespace

v1::Header NewFetch(const PendingBatch& pending) {
  v1::Header header;
  v1::Fetch& fetch = *header.mutable_fetch();
  fetch.set_epoch(pending.epoch);
  fetch.set_trace(pending.crashes >= kCrashesBeforeTrace);
  if (!pending.part) return header;
  v1::Fetch::Part& part = *fetch.mutable_part();
  part.set_first(pending.part->first);
  part.set_count(pending.part->count);
  part.set_lane(pending.lane);
  SetPosition(*part.mutable_position(), pending.position);
  return header;
}

Status CrashError(const std::string& what, int crashes, const WorkerLoss& loss, bool traced) {
  // Few crashes blame nothing, as the trace may be left over from a batch that has since succeeded.
  const bool blamed = traced && crashes > kCrashesBeforeTrace && !loss.trace.doing().empty();
  if (!blamed && crashes < kCrashesMax) return {};
  return DataError(crashes, " workers died while computing ", what,
                   blamed ? ", the last of them in " + loss.trace.doing() : "",
                   "; a stage probably crashes the process or runs it out of memory");
}

Status CheckBookmark(const v1::Bookmark& bookmark, const Plan& plan) {
  const auto lanes = static_cast<uint32_t>(bookmark.lanes_size());
  const auto is_sane = [](const v1::Bookmark::Lane& lane) { return lane.index() <= kLengthMax; };
  // Each step has taken at least one sample or batch.
  const uint64_t steps_max = lanes == 0 ? bookmark.taken() : bookmark.turns();
  if (bookmark.step() > steps_max) {
    return InvalidArgument("the state's step does not fit its position; a state cannot be edited");
  }
  if ((lanes == 0 || lanes == plan.lanes) && bookmark.next_lane() < std::max(1U, lanes) &&
      std::ranges::all_of(bookmark.lanes(), is_sane) &&
      std::max({bookmark.epoch(), bookmark.step(), bookmark.taken()}) <= kLengthMax) {
    return {};
  }
  return InvalidArgument("the state's position does not fit this pipeline");
}

Schedule::Schedule(const Plan& plan, const v1::Job& job, const ReadOptions& options, uint64_t seed)
    : context_{plan,
               job.division(),
               job.seed(),
               job.share(),
               Settled(options, plan),
               seed,
               {},
               StragglerDetector(plan.lanes)},
      is_consumer_(options.group == Group::kConsumers) {
  if (is_consumer_) context_.consumer.emplace();
  strategy_ = MakeStrategy(context_);
  if (HasAccess(job.pipeline().source(), Access::kSupplied)) context_.supplied.emplace();
}

void Schedule::OnWorkerLoading(WorkerId worker, uint32_t threads) {
  context_.workers.loading[worker] = threads;
  ++context_.workers.changes;
}

void Schedule::OnWorkerReady(WorkerId worker, uint32_t threads) {
  OnWorkerDraining(worker);
  context_.workers.ready[worker] = threads;
}

void Schedule::OnWorkerDraining(WorkerId worker) {
  context_.workers.ready.erase(worker);
  context_.workers.loading.erase(worker);
  context_.workers.stalled.erase(worker);
  ++context_.workers.changes;
}

void Schedule::OnWorkerStalled(WorkerId worker) {
  OnWorkerDraining(worker);
  context_.workers.stalled.insert(worker);
  for (PendingBatch& pending : queue_.entries) {
    if (pending.worker == worker && pending.is_fetched) pending.worker = WorkerId::kNone;
  }
}

void Schedule::OnWorkerLost(const WorkerLoss& loss) {
  OnWorkerDraining(loss.worker);
  int crashes = strategy_->OnWorkerLost(loss, queue_);
  for (size_t i = 0; i < queue_.entries.size(); ++i) {
    PendingBatch& pending = queue_.entries[i];
    if (pending.worker != loss.worker) continue;
    pending.worker = WorkerId::kNone;
    if (!loss.crashed || !pending.is_fetched || !pending.awaited()) continue;
    crashes = std::max(crashes, ++pending.crashes);
    const bool traced = loss.trace.has_ticket() && loss.trace.ticket() == queue_.first_ticket + i;
    const std::string what = strategy_->Waiting(pending.epoch, &pending).what;
    if (Status error = CrashError(what, pending.crashes, loss, traced); !error.ok()) {
      pending.result = std::move(error);
    }
  }
  if (crashes > 1) backoff_ticks_ = kBackoffTicks;
  std::erase_if(due_, [&](const auto& request) { return request.first == loss.worker; });
}

Status Schedule::OnPacket(WorkerId from, Packet packet) {
  if (std::optional<Consumer>& consumer = context_.consumer; consumer && from == WorkerId::kNone) {
    if (packet.header.has_recall()) consumer->OnRecall(packet.header.recall());
    if (packet.header.has_admitted() && consumer->OnAdmitted(packet.header.admitted()))
      ReleaseLanes();
  }
  HR_RETURN_IF_ERROR(strategy_->OnMessage(from, packet.header));
  for (const v1::Skips& skips : packet.header.lane_report().skips()) skips_.Add(skips);
  // Note larger batches as soon as a lane reports them, so that prefetching shrinks in time.
  NoteLarger(packet.header.lane_report().batch_bytes());
  if (!packet.header.has_batches()) return {};
  for (uint64_t ticket : packet.header.batches().declined()) {
    if (PendingBatch* pending = queue_.Find(ticket); pending && pending->worker == from)
      pending->worker = WorkerId::kNone;
  }
  NoteLarger(packet.header.batches().declined_bytes());
  return OnBatches(packet.header.batches(), std::move(packet.elements));
}

void Schedule::OnTick(TimePoint now) {
  backoff_ticks_ = std::max(0, backoff_ticks_ - 1);
  if (std::optional<Consumer>& consumer = context_.consumer) {
    consumer->OnTick(now);
    if (consumer->ShouldReleaseLanes(epoch_)) ReleaseLanes();
  }
  strategy_->OnTick();
  const bool has_leases = !context_.plan.indexed() && !context_.plan.on_demand;
  if (!context_.stragglers.OnTick(now) || !has_leases || context_.options.share.rank != 0) return;
  for (const auto& [worker, factor] : context_.stragglers.slow()) {
    v1::Straggler& slow =
        *due_.emplace_back(WorkerId::kNone, v1::Header()).second.mutable_straggler();
    slow.set_worker(static_cast<uint64_t>(worker));
    slow.set_factor(static_cast<float>(factor));
  }
}

Status Schedule::OnBatches(const v1::Batches& batches, std::vector<Element> elements) {
  const int count = static_cast<int>(elements.size());
  const Status fault = FromFault(batches.fault());
  if (count != batches.valid_rows_size() || count > batches.tickets_size() ||
      (count < batches.tickets_size() && fault.ok())) {
    return Error(StatusCode::kInternal, "a worker's reply does not match its tickets");
  }
  size_t bytes_max = 0;
  std::vector<Flaws> flaws = FlawsOf(batches, count);
  for (int i = 0; i < batches.tickets_size(); ++i) {
    PendingBatch* pending = queue_.Find(batches.tickets(i));
    if (!pending || !pending->awaited()) continue;
    if (i >= count) {
      pending->result = fault;
      continue;
    }
    Output output{std::move(elements[i]), pending->padding ? 0 : batches.valid_rows(i)};
    promised_bytes_ -= std::exchange(pending->bytes, output.value.ByteSize());
    if (pending->part && !pending->is_fetched) {
      output = {SliceBatch(output.value, pending->part->first, pending->part->count),
                pending->part->count};
    }
    // Another rank counts a batch that is padding here, and a lane's batch that it has the start
    // of.
    const bool is_later_part =
        !context_.plan.indexed() && pending->part && pending->part->first > 0;
    if (!pending->padding && !is_later_part) output.flaws = std::move(flaws[i]);
    pending->result = std::move(output);
    buffered_bytes_ += pending->bytes;
    bytes_max = std::max(bytes_max, pending->bytes);
  }
  if (bytes_max > 0) Measure(bytes_max, static_cast<double>(batches.compute_ns()) / count);
  return {};
}

// The size estimate falls slowly, so that one short batch does not let too many full ones in.
void Schedule::Measure(size_t bytes_max, double nanoseconds_each) {
  const double weight = batch_bytes_ == 0 ? 1 : 0.25;
  batch_nanoseconds_ += weight * (nanoseconds_each - batch_nanoseconds_);
  batch_bytes_ = std::max(bytes_max, batch_bytes_ - batch_bytes_ / 32);
}

void Schedule::NoteLarger(size_t bytes) {
  if (batch_bytes_ > 0) batch_bytes_ = std::max(batch_bytes_, bytes);
}

// Other consumers cannot have what this one prefetches, so it holds only what it will soon take.
size_t Schedule::PrefetchLimit() const {
  const size_t soon =
      context_.consumer ? 2 * strategy_->Width() + context_.consumer->recent_takes() : SIZE_MAX;
  return std::clamp<size_t>(soon, 1, BatchesMax());
}

size_t Schedule::BatchesMax() const {
  if (batch_bytes_ == 0) return 0;
  return std::clamp<size_t>(context_.options.memory_bytes / batch_bytes_, 1, kPendingMax);
}

size_t Schedule::Chunk() const {
  if (batch_bytes_ == 0) return 1;
  const auto in_time = static_cast<size_t>(kChunkNanosecondsMax / (batch_nanoseconds_ + 1));
  const size_t chunk = std::min({in_time, kChunkBytesMax / batch_bytes_, PrefetchLimit() / 4});
  return std::clamp<size_t>(chunk, 1, kChunkMax);
}

size_t Schedule::StepsPerRequest() const {
  if (batch_bytes_ == 0) return 1;
  return std::max<size_t>(1, std::min(strategy_->StepsPerRequest(Chunk()), PrefetchLimit() / 4));
}

// Prefetching stops at an error, and at the end of the next epoch. A consumer claims nothing of an
// epoch that it may never read.
bool Schedule::MayResolve() const {
  if (context_.options.one_epoch && resolved_epoch_ > 0) return false;
  if (StepsLeft() == 0) return false;
  return started_ && !halted_ && !paused_ && resolved_epoch_ - epoch_ <= (is_consumer_ ? 0 : 1);
}

uint64_t Schedule::StepsLeft() const {
  const std::optional<uint64_t>& most = context_.options.steps_max;
  if (!most) return UINT64_MAX;
  return resolved_epoch_ == start_.epoch() ? *most - resolved_ : 0;
}

bool Schedule::IsFull() const {
  return buffered_bytes_ + promised_bytes_ >= context_.options.memory_bytes;
}

size_t Schedule::Room() const {
  if (!MayResolve() || queue_.entries.size() >= 4 * kPendingMax) return 0;
  size_t limit =
      batch_bytes_ == 0 ? strategy_->Width() : std::min(PrefetchLimit(), strategy_->Depth(Chunk()));
  if (limit == 0 || IsFull()) limit = 1;
  return std::min<uint64_t>(limit - std::min(limit, held_), StepsLeft());
}

Requests Schedule::Advance() {
  if (backoff_ticks_ > 0) return {};
  Requests requests = std::exchange(due_, {});
  const size_t chunk = StepsPerRequest();
  size_t room = Room();
  if (held_ > 0) room -= room % chunk;
  while (room > 0) {
    std::optional<PendingBatch> pending = strategy_->Resolve(resolved_epoch_, resolved_);
    if (!pending) break;
    ++resolved_;
    halted_ = pending->result.has_value();
    if (pending->ends_epoch) {
      ++resolved_epoch_;
      resolved_ = 0;
    }
    promised_bytes_ += pending->bytes;
    queue_.entries.push_back(*std::move(pending));
    ++held_;
    room = MayResolve() && !IsFull() ? room - 1 : 0;
  }
  strategy_->Request(
      queue_, {room, chunk, batch_bytes_, batch_bytes_ == 0 ? SIZE_MAX : BatchesMax()}, requests);
  return requests;
}

uint64_t Schedule::NextPassEpoch() const {
  return HandedOut() == 0 || IsPeek() || is_consumer_ ? epoch_ : epoch_ + 1;
}

void Schedule::Restart(uint64_t epoch) {
  if (epoch == epoch_ + 1 && AtEnd()) Take().IgnoreError();
  paused_ = false;
  if (epoch == epoch_ && fresh()) return;
  const bool was_peek = IsPeek();
  has_peeked_ |= HandedOut() > 0;
  pads_ &= !was_peek;
  v1::Bookmark start;
  start.set_epoch(epoch);
  Begin(epoch == epoch_ && epoch == start_.epoch() && (HandedOut() == 0 || was_peek) ? start_
                                                                                     : start);
}

void Schedule::Resume(v1::Bookmark bookmark) {
  has_peeked_ = pads_ = false;
  Begin(std::move(bookmark));
}

void Schedule::Begin(v1::Bookmark bookmark) {
  const uint64_t batch_size = context_.plan.resizable.batch.size;
  if (!bookmark.lanes().empty() && bookmark.batch_size() != batch_size) {
    const std::string bytes = bookmark.SerializeAsString();
    bookmark.set_variant(XXH3_64bits(bytes.data(), bytes.size()) | 1);
    bookmark.set_batch_size(batch_size);
  }
  start_ = std::move(bookmark);
  finished_.reset();
  if (started_) WithdrawRequests();
  Clear();
  skips_.Restart(start_);
  if (context_.supplied) context_.supplied.emplace();
  strategy_->Restart(start_);
  epoch_ = resolved_epoch_ = start_.epoch();
  taken_ = passed_over_ = resolved_ = 0;
  started_ = true;
  halted_ = failed_ = paused_ = released_lanes_ = is_outdated_ = false;
}

void Schedule::ReleaseLanes() {
  if (!started_ || paused_ || AtEnd()) return;
  skips_.Forget(strategy_->Unfinished());
  WithdrawRequests();
  Clear();
  strategy_->Restart({});
  halted_ = failed_ = false;
  paused_ = released_lanes_ = true;
}

bool Schedule::OnWanted() {
  const bool acknowledges = context_.consumer && context_.consumer->OnWanted();
  if (!released_lanes_) return acknowledges && !Ready();
  paused_ = released_lanes_ = false;
  return true;
}

bool Schedule::WantsAdvance() const {
  return Room() >= StepsPerRequest() || queue_.entries.empty() ||
         (context_.consumer && context_.consumer->OwesAck());
}

void Schedule::WithdrawRequests() {
  const auto reset = [&](WorkerId worker) {
    due_.emplace_back(worker, v1::Header()).second.mutable_reset();
  };
  for (const auto& [worker, threads] : context_.workers.ready) reset(worker);
  std::ranges::for_each(context_.workers.stalled, reset);
}

void Schedule::Supply(std::vector<Supplied> samples) {
  std::optional<SuppliedQueue>& supplied = context_.supplied;
  if (!supplied) return;
  if (supplied->epoch != epoch_) supplied = {.epoch = epoch_};
  std::ranges::move(samples, std::back_inserter(supplied->samples));
}

void Schedule::Clear() {
  queue_.first_ticket += queue_.entries.size();
  queue_.entries.clear();
  held_ = buffered_bytes_ = promised_bytes_ = 0;
}

std::optional<size_t> Schedule::NextReady() const {
  const size_t candidates = context_.options.ordered || failed_ ? 1 : queue_.entries.size();
  const bool may_hand_out = !context_.consumer || context_.consumer->MayHandOut();
  std::set<uint32_t> behind;  // Lanes that have an earlier batch outstanding.
  // An on-demand lane's batches are handed out in order, so that one position acknowledges them.
  for (size_t i = 0; i < std::min(candidates, queue_.entries.size()); ++i) {
    const PendingBatch& pending = queue_.entries[i];
    if (pending.ends_epoch) return i == 0 ? std::optional(i) : std::nullopt;
    // An error waits for the batches before it.
    if (pending.result && !pending.result->ok() && i == 0) return i;
    if (!may_hand_out) break;
    if (pending.result && pending.result->ok() && !behind.contains(pending.lane)) return i;
    if (context_.plan.on_demand && !pending.taken) behind.insert(pending.lane);
  }
  return std::nullopt;
}

bool Schedule::PassOverStandIn() {
  if (context_.options.is_probe()) return false;
  if (!context_.plan.indexed() || context_.plan.skip_rules.empty() || KeepsStep() || !Ready())
    return false;
  if (!IsStandIn(queue_.entries[*NextReady()]) || !Take().ok()) return false;
  ++passed_over_;
  return true;
}

StatusOr<std::optional<Output>> Schedule::Take() {
  PendingBatch& pending = queue_.entries[*NextReady()];
  if (!allows_padding_ && (pads_ || (pending.epoch_pads && taken_ > 0))) {
    return UnexpectedPadding(context_.options.share);
  }
  if (!pending.ends_epoch && pending.result->ok()) {
    const Status status = skips_.Add(epoch_, (*pending.result)->flaws);
    if (!status.ok()) pending.result = status;
  }
  std::optional<Output> output;
  if (pending.ends_epoch) {
    if (Status status = skips_.Finish(epoch_); !status.ok()) {
      halted_ = failed_ = true;
      return status;
    }
    if (context_.options.ordered && !context_.plan.inputs.empty()) finished_ = Save();
    ++epoch_;
    has_peeked_ |= taken_ > 0;
    taken_ = passed_over_ = 0;
    paused_ = is_consumer_;
  } else if (pending.result->ok()) {
    if (context_.plan.indexed() && IsStandIn(pending) && KeepsStep())
      skips_.AddStandIn(epoch_, step());
    output = **std::exchange(pending.result, std::nullopt);
    buffered_bytes_ -= pending.bytes;
    ++taken_;
    pads_ |= pending.epoch_pads;
  } else {
    halted_ = failed_ = true;
    return pending.result->status();
  }
  strategy_->OnTaken(pending);
  pending.taken = true;
  --held_;
  for (; !queue_.entries.empty() && queue_.entries.front().taken; ++queue_.first_ticket) {
    queue_.entries.pop_front();
  }
  return output;
}

FetchStrategy::Wait Schedule::Waiting() const {
  return strategy_->Waiting(epoch_, queue_.entries.empty() ? nullptr : &queue_.entries.front());
}

bool Schedule::Uses(WorkerId worker) const {
  const auto is_there = [&](const PendingBatch& pending) {
    return pending.worker == worker && pending.awaited();
  };
  return std::ranges::any_of(queue_.entries, is_there) || strategy_->Follows(worker);
}

uint64_t Schedule::FirstAwaitedTicket() const {
  return queue_.first_ticket +
         (std::ranges::find_if(queue_.entries, &PendingBatch::awaited) - queue_.entries.begin());
}

v1::Bookmark Schedule::Save() const {
  if (taken_ == 0 && epoch_ == start_.epoch()) return start_;
  v1::Bookmark bookmark;
  bookmark.set_epoch(epoch_);
  bookmark.set_step(step());
  if (taken_ > 0) strategy_->Save(taken_, bookmark);
  return bookmark;
}

v1::Leave Schedule::Leave() const {
  v1::Leave leave;
  leave.set_epoch(AtEnd() ? epoch_ + 1 : epoch_);
  leave.set_step(AtEnd() ? 0 : step());
  if (context_.consumer) *leave.mutable_ack() = context_.consumer->LastAck();
  return leave;
}

}  // namespace headrace::service
