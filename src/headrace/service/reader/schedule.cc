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

constexpr size_t kSlotsMax = 4096;
// When a host goes down, its workers' links close one after another. Work that hopped from each to
// the next would get the blame for all of them.
constexpr int kCalmTicks = 2;

std::unique_ptr<Feed> MakeFeed(Setting& setting) {
  if (setting.plan.indexed()) return MakeIndexedFeed(setting);
  return setting.plan.on_demand ? MakeOnDemandFeed(setting) : MakeLaneFeed(setting);
}

ReadOptions Settled(ReadOptions options, const Plan& plan) {
  options.share = SettleShare(options.share, plan);
  return options;
}

}  // namespace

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
    : setting_{plan, job.division(),  job.seed(), job.share(), Settled(options, plan), seed,
               {},   Pace(plan.lanes)},
      is_consumer_(options.group == Group::kConsumers) {
  if (is_consumer_) setting_.consumer.emplace();
  feed_ = MakeFeed(setting_);
  if (job.pipeline().source().has_supplied()) setting_.supply.emplace();
}

void Schedule::OnWorkerComing(WorkerId worker, uint32_t threads) {
  setting_.workers.coming[worker] = threads;
  ++setting_.workers.changes;
}

void Schedule::OnWorkerReady(WorkerId worker, uint32_t threads) {
  OnWorkerDraining(worker);
  setting_.workers.ready[worker] = threads;
}

void Schedule::OnWorkerDraining(WorkerId worker) {
  setting_.workers.ready.erase(worker);
  setting_.workers.coming.erase(worker);
  setting_.workers.stalled.erase(worker);
  ++setting_.workers.changes;
}

void Schedule::OnWorkerStalled(WorkerId worker) {
  OnWorkerDraining(worker);
  setting_.workers.stalled.insert(worker);
  for (Slot& slot : slots_.queue) {
    if (slot.worker == worker && slot.is_fetched) slot.worker = WorkerId::kNone;
  }
}

void Schedule::OnWorkerLost(const Loss& loss) {
  OnWorkerDraining(loss.worker);
  int crashes = feed_->OnWorkerLost(loss, slots_);
  for (size_t i = 0; i < slots_.queue.size(); ++i) {
    Slot& slot = slots_.queue[i];
    if (slot.worker != loss.worker) continue;
    slot.worker = WorkerId::kNone;
    if (!loss.crashed || !slot.is_fetched || !slot.awaited()) continue;
    crashes = std::max(crashes, ++slot.crashes);
    const bool traced = loss.trace.has_ticket() && loss.trace.ticket() == slots_.first_ticket + i;
    const std::string what = feed_->Waiting(slot.epoch, &slot).what;
    if (Status verdict = Verdict(what, slot.crashes, loss, traced); !verdict.ok()) {
      slot.result = std::move(verdict);
    }
  }
  if (crashes > 1) calm_ticks_ = kCalmTicks;
  std::erase_if(due_, [&](const auto& request) { return request.first == loss.worker; });
}

Status Schedule::OnPacket(WorkerId from, Packet packet) {
  if (std::optional<Consumer>& consumer = setting_.consumer; consumer && from == WorkerId::kNone) {
    if (packet.header.has_recall()) consumer->OnRecall(packet.header.recall());
    if (packet.header.has_enrolled() && consumer->OnEnrolled(packet.header.enrolled())) GiveBack();
  }
  HR_RETURN_IF_ERROR(feed_->OnMessage(from, packet.header));
  if (packet.header.has_skips()) skips_.Add(packet.header.skips());
  // A lane's batches may grow, and its worker is to hear of that before it has filled its memory.
  for (uint64_t bytes : packet.header.progress().bytes()) NoteLarger(bytes);
  if (!packet.header.has_batches()) return {};
  for (uint64_t ticket : packet.header.batches().declined()) {
    if (Slot* slot = slots_.Find(ticket); slot && slot->worker == from)
      slot->worker = WorkerId::kNone;
  }
  NoteLarger(packet.header.batches().declined_bytes());
  return OnBatches(packet.header.batches(), std::move(packet.elements));
}

void Schedule::OnTick(TimePoint now) {
  calm_ticks_ = std::max(0, calm_ticks_ - 1);
  if (std::optional<Consumer>& consumer = setting_.consumer) {
    consumer->OnTick(now);
    if (consumer->ShouldGiveBack(epoch_)) GiveBack();
  }
  feed_->OnTick();
  const bool has_leases = !setting_.plan.indexed() && !setting_.plan.on_demand;
  if (!setting_.pace.OnTick(now) || !has_leases || setting_.options.share.rank != 0) return;
  for (const auto& [worker, factor] : setting_.pace.slow()) {
    v1::Slow& slow = *due_.emplace_back(WorkerId::kNone, v1::Header()).second.mutable_slow();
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
  for (int i = 0; i < batches.tickets_size(); ++i) {
    Slot* slot = slots_.Find(batches.tickets(i));
    if (!slot || !slot->awaited()) continue;
    if (i >= count) {
      slot->result = fault;
      continue;
    }
    Output output{std::move(elements[i]), slot->padding ? 0 : batches.valid_rows(i)};
    promised_bytes_ -= std::exchange(slot->bytes, output.value.ByteSize());
    if (slot->part && !slot->is_fetched) {
      output = {SliceBatch(output.value, slot->part->first, slot->part->count), slot->part->count};
    }
    slot->result = std::move(output);
    buffered_bytes_ += slot->bytes;
    bytes_max = std::max(bytes_max, slot->bytes);
  }
  if (bytes_max > 0) Measure(bytes_max, static_cast<double>(batches.compute_ns()) / count);
  return {};
}

// Sizes are forgotten slowly, so that a short batch does not open the budget to too many full ones.
void Schedule::Measure(size_t bytes_max, double nanoseconds_each) {
  const double weight = batch_bytes_ == 0 ? 1 : 0.25;
  batch_nanoseconds_ += weight * (nanoseconds_each - batch_nanoseconds_);
  batch_bytes_ = std::max(bytes_max, batch_bytes_ - batch_bytes_ / 32);
}

void Schedule::NoteLarger(size_t bytes) {
  if (batch_bytes_ > 0) batch_bytes_ = std::max(batch_bytes_, bytes);
}

// What a consumer prefetches, the others cannot have. So it holds only what it will soon take.
size_t Schedule::Affordable() const {
  const size_t soon =
      setting_.consumer ? 2 * feed_->Width() + setting_.consumer->appetite() : SIZE_MAX;
  return std::clamp<size_t>(soon, 1, BatchesMax());
}

size_t Schedule::BatchesMax() const {
  if (batch_bytes_ == 0) return 0;
  return std::clamp<size_t>(setting_.options.memory_bytes / batch_bytes_, 1, kSlotsMax);
}

size_t Schedule::Chunk() const {
  if (batch_bytes_ == 0) return 1;
  const auto in_time = static_cast<size_t>(kChunkNanosecondsMax / (batch_nanoseconds_ + 1));
  const size_t chunk = std::min({in_time, kChunkBytesMax / batch_bytes_, Affordable() / 4});
  return std::clamp<size_t>(chunk, 1, kChunkMax);
}

// Prefetching stops at an error, and at the end of the next epoch. A consumer claims nothing of an
// epoch that it may never read.
bool Schedule::MayResolve() const {
  return started_ && !halted_ && !resting_ && resolved_epoch_ - epoch_ <= (is_consumer_ ? 0 : 1);
}

bool Schedule::IsFull() const {
  return buffered_bytes_ + promised_bytes_ >= setting_.options.memory_bytes;
}

size_t Schedule::Room() const {
  if (!MayResolve() || slots_.queue.size() >= 4 * kSlotsMax) return 0;
  size_t slots = batch_bytes_ == 0 ? feed_->Width() : std::min(Affordable(), feed_->Depth(Chunk()));
  if (slots == 0 || IsFull()) slots = 1;
  return slots - std::min(slots, held_);
}

Requests Schedule::Advance() {
  if (calm_ticks_ > 0) return {};
  Requests requests = std::exchange(due_, {});
  const size_t chunk = Chunk();
  size_t room = Room();
  if (held_ > 0) room -= room % chunk;
  while (room > 0) {
    std::optional<Slot> slot = feed_->Resolve(resolved_epoch_, resolved_);
    if (!slot) break;
    ++resolved_;
    halted_ = slot->result.has_value();
    if (slot->ends_epoch) {
      ++resolved_epoch_;
      resolved_ = 0;
    }
    promised_bytes_ += slot->bytes;
    slots_.queue.push_back(*std::move(slot));
    ++held_;
    room = MayResolve() && !IsFull() ? room - 1 : 0;
  }
  feed_->Request(slots_, {room, chunk, batch_bytes_, batch_bytes_ == 0 ? SIZE_MAX : BatchesMax()},
                 requests);
  return requests;
}

uint64_t Schedule::NextPassEpoch() const {
  return taken_ == 0 || IsLook() || is_consumer_ ? epoch_ : epoch_ + 1;
}

void Schedule::Restart(uint64_t epoch) {
  if (epoch == epoch_ + 1 && AtEnd()) Take().IgnoreError();
  resting_ = false;
  if (epoch == epoch_ && fresh()) return;
  const bool was_look = IsLook();
  has_looked_ |= taken_ > 0;
  pads_ &= !was_look;
  v1::Bookmark start;
  start.set_epoch(epoch);
  Begin(epoch == epoch_ && epoch == start_.epoch() && (taken_ == 0 || was_look) ? start_ : start);
}

void Schedule::Resume(v1::Bookmark bookmark) {
  has_looked_ = pads_ = false;
  Begin(std::move(bookmark));
}

void Schedule::Begin(v1::Bookmark bookmark) {
  const uint64_t batch_size = setting_.plan.resizable.stage.batch().size();
  if (!bookmark.lanes().empty() && bookmark.batch_size() != batch_size) {
    const std::string bytes = bookmark.SerializeAsString();
    bookmark.set_variant(XXH3_64bits(bytes.data(), bytes.size()) | 1);
    bookmark.set_batch_size(batch_size);
  }
  start_ = std::move(bookmark);
  if (started_) WithdrawRequests();
  Clear();
  skips_.Restart();
  if (setting_.supply) setting_.supply.emplace();
  feed_->Restart(start_);
  epoch_ = resolved_epoch_ = start_.epoch();
  taken_ = resolved_ = 0;
  started_ = true;
  halted_ = failed_ = resting_ = gave_back_ = is_outdated_ = false;
}

void Schedule::GiveBack() {
  if (!started_ || resting_ || AtEnd()) return;
  skips_.Forget(feed_->Unfinished());
  WithdrawRequests();
  Clear();
  feed_->Restart({});
  halted_ = failed_ = false;
  resting_ = gave_back_ = true;
}

bool Schedule::OnWanted() {
  const bool acknowledges = setting_.consumer && setting_.consumer->OnWanted();
  if (!gave_back_) return acknowledges && !Ready();
  resting_ = gave_back_ = false;
  return true;
}

bool Schedule::WantsAdvance() const {
  return Room() >= Chunk() || slots_.queue.empty() ||
         (setting_.consumer && setting_.consumer->OwesReceipt());
}

void Schedule::WithdrawRequests() {
  const auto reset = [&](WorkerId worker) {
    due_.emplace_back(worker, v1::Header()).second.mutable_reset();
  };
  for (const auto& [worker, threads] : setting_.workers.ready) reset(worker);
  std::ranges::for_each(setting_.workers.stalled, reset);
}

void Schedule::Supply(std::vector<Supplied> samples) {
  std::optional<service::Supply>& supply = setting_.supply;
  if (!supply) return;
  if (supply->epoch != epoch_) supply = {.epoch = epoch_};
  std::ranges::move(samples, std::back_inserter(supply->samples));
}

void Schedule::Clear() {
  slots_.first_ticket += slots_.queue.size();
  slots_.queue.clear();
  held_ = buffered_bytes_ = promised_bytes_ = 0;
}

std::optional<size_t> Schedule::NextReady() const {
  const size_t candidates = setting_.options.ordered || failed_ ? 1 : slots_.queue.size();
  const bool may_hand_out = !setting_.consumer || setting_.consumer->MayHandOut();
  std::set<uint32_t>
      behind;  // On demand, a lane's batches go in order, so one place tells how far.
  for (size_t i = 0; i < std::min(candidates, slots_.queue.size()); ++i) {
    const Slot& slot = slots_.queue[i];
    if (slot.ends_epoch) return i == 0 ? std::optional(i) : std::nullopt;
    // An error waits for the batches before it.
    if (slot.result && !slot.result->ok() && i == 0) return i;
    if (!may_hand_out) break;
    if (slot.result && slot.result->ok() && !behind.contains(slot.lane)) return i;
    if (setting_.plan.on_demand && !slot.taken) behind.insert(slot.lane);
  }
  return std::nullopt;
}

StatusOr<std::optional<Output>> Schedule::Take() {
  Slot& slot = slots_.queue[*NextReady()];
  if (!allows_padding_ && (pads_ || (slot.epoch_pads && taken_ > 0))) {
    return UnexpectedPadding(setting_.options.share);
  }
  std::optional<Output> output;
  if (slot.ends_epoch) {
    if (Status status = skips_.Finish(epoch_); !status.ok()) {
      halted_ = failed_ = true;
      return status;
    }
    ++epoch_;
    has_looked_ |= taken_ > 0;
    taken_ = 0;
    resting_ = is_consumer_;
  } else if (slot.result->ok()) {
    output = **std::exchange(slot.result, std::nullopt);
    buffered_bytes_ -= slot.bytes;
    ++taken_;
    pads_ |= slot.epoch_pads;
  } else {
    halted_ = failed_ = true;
    return slot.result->status();
  }
  feed_->OnTaken(slot);
  slot.taken = true;
  --held_;
  for (; !slots_.queue.empty() && slots_.queue.front().taken; ++slots_.first_ticket) {
    slots_.queue.pop_front();
  }
  return output;
}

Feed::Wait Schedule::Waiting() const {
  return feed_->Waiting(epoch_, slots_.queue.empty() ? nullptr : &slots_.queue.front());
}

bool Schedule::Uses(WorkerId worker) const {
  const auto is_there = [&](const Slot& slot) { return slot.worker == worker && slot.awaited(); };
  return std::ranges::any_of(slots_.queue, is_there) || feed_->Follows(worker);
}

uint64_t Schedule::FirstAwaitedTicket() const {
  return slots_.first_ticket +
         (std::ranges::find_if(slots_.queue, &Slot::awaited) - slots_.queue.begin());
}

v1::Bookmark Schedule::Mark() const {
  if (taken_ == 0 && epoch_ == start_.epoch()) return start_;
  v1::Bookmark bookmark;
  bookmark.set_epoch(epoch_);
  bookmark.set_step(step());
  if (taken_ > 0) feed_->Mark(taken_, bookmark);
  return bookmark;
}

v1::Leave Schedule::Leave() const {
  v1::Leave leave;
  leave.set_epoch(AtEnd() ? epoch_ + 1 : epoch_);
  leave.set_step(AtEnd() ? 0 : step());
  if (setting_.consumer) *leave.mutable_receipt() = setting_.consumer->LastReceipt();
  return leave;
}

}  // namespace headrace::service
