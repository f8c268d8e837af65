#include "headrace/data/reader/schedule.h"

#include <algorithm>

namespace headrace::data {
namespace {

// Small, quick batches share a request, up to these limits.
constexpr size_t kChunkMax = 256;
constexpr size_t kChunkBytesMax = 512 << 10;
constexpr double kChunkNanosecondsMax = 2e6;

constexpr size_t kSlotsMax = 4096;

}  // namespace

Schedule::Schedule(const Plan& plan, const Share& share, size_t memory_bytes)
    : feed_(plan.indexed() ? MakeIndexedFeed(plan, share) : MakeLaneFeed(plan, share)),
      memory_bytes_(memory_bytes) {}

void Schedule::OnWorkerReady(WorkerId worker, uint32_t threads) { workers_[worker] = threads; }

void Schedule::OnWorkerLost(WorkerId worker, bool crashed) {
  workers_.erase(worker);
  for (Slot& slot : slots_.queue) {
    if (slot.worker != worker || !slot.awaited()) continue;
    if (crashed && ++slot.crashes >= kCrashesMax) {
      slot.result = KeepsCrashing(feed_->Waiting(slot.epoch, &slot).what);
    }
    slot.worker = WorkerId::kNone;
  }
  feed_->OnWorkerLost(worker, crashed);
}

Status Schedule::OnPacket(WorkerId worker, Packet packet) {
  const v1::Header& header = packet.header;
  if (header.has_progress()) return feed_->OnProgress(worker, header.progress());
  if (header.has_batches()) return OnBatches(header.batches(), std::move(packet.elements));
  return Error(StatusCode::kInternal, "the reader did not expect message ", header.kind_case());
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
    slot->bytes = elements[i].ByteSize();
    slot->result = Output{std::move(elements[i]), slot->padding ? 0 : batches.valid_rows(i)};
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

size_t Schedule::Affordable() const {
  return std::clamp<size_t>(memory_bytes_ / batch_bytes_, 1, kSlotsMax);
}

size_t Schedule::Chunk() const {
  if (batch_bytes_ == 0) return 1;
  const auto in_time = static_cast<size_t>(kChunkNanosecondsMax / (batch_nanoseconds_ + 1));
  const size_t chunk = std::min({in_time, kChunkBytesMax / batch_bytes_, Affordable() / 4});
  return std::clamp<size_t>(chunk, 1, kChunkMax);
}

size_t Schedule::Room() const {
  if (!MayResolve()) return 0;
  size_t slots = std::max<size_t>(1, batch_bytes_ == 0
                                         ? feed_->Width(workers_)
                                         : std::min(Affordable(), feed_->Depth(workers_, Chunk())));
  if (buffered_bytes_ >= memory_bytes_) slots = 1;
  return slots - std::min(slots, slots_.queue.size());
}

Requests Schedule::Advance() {
  Requests requests;
  if (std::exchange(reset_due_, false)) {
    for (const auto& [worker, threads] : workers_) {
      requests.emplace_back(worker, v1::Header()).second.mutable_reset();
    }
  }
  const size_t chunk = Chunk();
  size_t room = Room();
  if (!slots_.queue.empty()) room -= room % chunk;
  while (room > 0) {
    std::optional<Slot> slot = feed_->Resolve(resolved_epoch_, resolved_step_);
    if (!slot) break;
    ++resolved_step_;
    halted_ = slot->result.has_value();
    if (slot->ends_epoch) {
      ++resolved_epoch_;
      resolved_step_ = 0;
    }
    slots_.queue.push_back(*std::move(slot));
    room = MayResolve() ? room - 1 : 0;
  }
  feed_->Request(slots_, workers_, {room, chunk}, requests);
  return requests;
}

void Schedule::Restart(uint64_t epoch) {
  if (epoch == epoch_ + 1 && Ready() && slots_.queue.front().ends_epoch) Take().IgnoreError();
  if (started_ && epoch == epoch_ && step_ == 0 && !failed_) return;
  reset_due_ = std::exchange(started_, true);
  Clear();
  epoch_ = resolved_epoch_ = epoch;
  step_ = resolved_step_ = 0;
  halted_ = failed_ = false;
}

void Schedule::Clear() {
  slots_.first_ticket += slots_.queue.size();
  slots_.queue.clear();
  buffered_bytes_ = 0;
  feed_->Restart();
}

StatusOr<std::optional<Output>> Schedule::Take() {
  Slot& slot = slots_.queue.front();
  std::optional<Output> output;
  if (slot.ends_epoch) {
    ++epoch_;
    step_ = 0;
  } else if (slot.result->ok()) {
    output = **std::move(slot.result);
    buffered_bytes_ -= slot.bytes;
    ++step_;
  } else {
    halted_ = failed_ = true;
    return slot.result->status();
  }
  slots_.queue.pop_front();
  ++slots_.first_ticket;
  return output;
}

Feed::Wait Schedule::Waiting() const {
  return feed_->Waiting(epoch_, slots_.queue.empty() ? nullptr : &slots_.queue.front());
}

}  // namespace headrace::data
