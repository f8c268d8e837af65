#include "headrace/compat/tf_data/gateway/prefetch_buffer.h"

#include <algorithm>
#include <set>

namespace headrace::compat::tf_data {
namespace {

// A task group prefetches up to this, but each lane may always hold what one Take needs.
constexpr size_t kAheadBytesMax = 16 << 20;

}  // namespace

void PrefetchBuffer::Lane::Stop(LaneUpdate::Kind why) {
  budget.used -= std::exchange(bytes, 0);
  ready.clear();
  runner = nullptr;
  asked = granted = 0;
  state = why;
  told = false;
}

std::pair<Position, uint64_t> PrefetchBuffer::Lane::NextWanted() const {
  const uint64_t done = CountBefore(computed);
  if (done >= CountBefore(served)) return {computed, UINT64_MAX};
  const gateway::Range* next = nullptr;
  for (const gateway::Range& range : replay) {
    const uint64_t first = CountBefore(range.position());
    if (first + range.count() <= done) continue;
    if (first <= done) return {computed, first + range.count() - done};
    if (!next || first < CountBefore(next->position())) next = &range;
  }
  if (!next) return {served, UINT64_MAX};
  return {service::ToPosition(next->position()), next->count()};
}

// Items come in the lane's order, so any replay range that has this item begins with it.
void PrefetchBuffer::Lane::Advance(const Item& item, std::vector<std::string>& trainers) {
  const uint64_t number = CountBefore(item.before);
  if (number >= CountBefore(served)) {
    served = item.after;
    first_move = std::max(first_move, Move::kMade);
    return;
  }
  for (gateway::Range& range : replay) {
    if (CountBefore(range.position()) != number) continue;
    service::SetPosition(*range.mutable_position(), item.after);
    range.set_count(range.count() - 1);
    if (!range.trainer().empty()) trainers.push_back(range.trainer());
  }
  std::erase_if(replay, [](const gateway::Range& range) { return range.count() == 0; });
}

PrefetchBuffer::PrefetchBuffer(service::WorkerContext& worker,
                               const gateway::Assignment::Setup& setup,
                               std::vector<Element> constants, std::function<void()> on_change)
    : budget_(worker.budget),
      on_change_(std::move(on_change)),
      job_(worker, setup.job(), std::move(constants), on_change_),
      iteration_(setup.iteration()),
      width_(std::max(1U, setup.width())),
      take_size_(std::max(1U, setup.consumers())),
      reserved_max_(std::max<size_t>(2, kReservedMax / take_size_) * take_size_) {}

bool PrefetchBuffer::idle() const {
  return std::ranges::none_of(
      lanes_, [](const auto& entry) { return entry.second->state == LaneUpdate::RESERVED; });
}

void PrefetchBuffer::OnAssignment(const gateway::Assignment& assignment) {
  std::set<int64_t> leases;
  for (const gateway::Assignment::Lane& assigned : assignment.lanes()) {
    leases.insert(assigned.lease());
    std::unique_ptr<Lane>& lane = lanes_[assigned.lease()];
    if (!lane) {
      lane = std::make_unique<Lane>(budget_);
      lane->number = assigned.number();
      lane->served = service::ToPosition(assigned.position());
      lane->replay.assign(assigned.replay().begin(), assigned.replay().end());
      v1::LaneRef ref;
      ref.set_epoch(assigned.epoch());
      ref.set_lane(assigned.number() % width_);
      lane->runner = std::make_unique<TaskGroupJob::Lane>(job_, ref, width_);
    }
    if (assigned.recalled() && lane->state == LaneUpdate::RESERVED)
      lane->Stop(LaneUpdate::RETURNED);
  }
  std::erase_if(lanes_, [&](const auto& entry) { return !leases.contains(entry.first); });
}

std::optional<PrefetchBuffer::Elements> PrefetchBuffer::Take() {
  auto next = lanes_.upper_bound(last_taken_);
  for (size_t tried = 0; tried < lanes_.size(); ++tried, ++next) {
    if (next == lanes_.end()) next = lanes_.begin();
    Lane& lane = *next->second;
    if ((unreserved_ ? lane.ready.size() : lane.granted) < take_size_) continue;
    last_taken_ = next->first;
    Elements taken;
    taken.range.set_lane(lane.number);
    service::SetPosition(*taken.range.mutable_position(), lane.ready.front().before);
    taken.range.set_count(take_size_);
    for (size_t i = 0; i < take_size_; ++i) {
      Item& item = lane.ready.front();
      lane.bytes -= rpc::SizeOf(item.response);
      lane.budget.used -= rpc::SizeOf(item.response);
      lane.Advance(item, taken.trainers);
      taken.responses.push_back(std::move(item.response));
      taken.after = std::move(item.after);
      lane.ready.pop_front();
    }
    lane.asked -= std::min(lane.asked, take_size_);
    lane.granted -= std::min(lane.granted, take_size_);
    lane.taken = true;
    CheckEnd(lane);
    return taken;
  }
  return std::nullopt;
}

void PrefetchBuffer::Refill() {
  const std::optional<Status>& loaded = job_.loaded();
  if (!loaded) return;
  size_t bytes = 0;
  for (const auto& [lease, lane] : lanes_) bytes += lane->bytes;
  const bool has_room = bytes < kAheadBytesMax && budget_.HasRoom();
  for (const auto& [lease, lane] : lanes_) {
    if (lane->busy || lane->state != LaneUpdate::RESERVED) continue;
    const size_t wanted = has_room ? std::max(kAheadPerLaneMax / 2, reserved_max_) : take_size_;
    if (!loaded->ok()) {
      Add(*lane, {.end = loaded});
    } else if (!lane->end && lane->ready.size() < wanted) {
      if (!lane->prefetched || lane->first_move == Lane::Move::kKnown || unreserved_)
        Compute(*lane);
    } else if (!lane->prefetched && (lane->end || CountBefore(lane->computed) >=
                                                      CountBefore(lane->served) + take_size_)) {
      lane->prefetched = true;
      lane->told = false;
    }
  }
}

void PrefetchBuffer::Compute(Lane& lane) {
  lane.busy = true;
  const auto [from, count] = lane.NextWanted();
  lane.runner->Compute(from, std::min<uint64_t>(count, kAheadPerLaneMax / 2),
                       [this, &lane](EncodedChunk chunk) {
                         lane.busy = false;
                         Add(lane, std::move(chunk));
                         on_change_();
                       });
}

void PrefetchBuffer::Add(Lane& lane, EncodedChunk chunk) {
  for (Item& item : chunk.items) {
    lane.bytes += rpc::SizeOf(item.response);
    lane.budget.used += rpc::SizeOf(item.response);
    lane.ready.push_back(std::move(item));
  }
  lane.computed = std::move(chunk.next);
  lane.end = std::move(chunk.end);
  CheckEnd(lane);
}

void PrefetchBuffer::CheckEnd(Lane& lane) {
  if (!lane.end || lane.ready.size() >= take_size_) return;
  if (lane.end->ok() && !lane.replay.empty()) {
    lane.end = DataError("a lane has ended sooner than before; its files may have changed");
  }
  failure_.Update(NonRetryable(*lane.end));
  lane.Stop(LaneUpdate::ENDED);
}

// Only whole rounds are reserved, so that a lane that moves keeps a round's elements together.
size_t PrefetchBuffer::Reservable(const Lane& lane) const {
  return std::min(reserved_max_, lane.ready.size() / take_size_ * take_size_);
}

// A report costs as much as a small element, so it waits until only a quarter of the reservation is
// left (half, with rounds), counted over all lanes. That still leaves time for the ack to arrive.
bool PrefetchBuffer::ShouldReport() const {
  size_t asked = 0;
  size_t more = 0;
  for (const auto& [lease, lane] : lanes_) {
    if (!lane->told || (lane->asked == 0 && Reservable(*lane) > 0)) return true;
    if (lane->first_move == Lane::Move::kMade) return true;
    asked += lane->asked;
    more += Reservable(*lane) - lane->asked;
  }
  return more > 0 && more >= (take_size_ == 1 ? 3 : 1) * asked;
}

void PrefetchBuffer::AddUpdates(gateway::Report& report) {
  for (const auto& [lease, lane] : lanes_) {
    const size_t count = Reservable(*lane);
    if (lane->told && !lane->taken && count == lane->asked) continue;
    lane->told = true;
    lane->taken = false;
    lane->asked = count;
    if (lane->first_move == Lane::Move::kMade) lane->first_move = Lane::Move::kReported;
    LaneUpdate& update = *report.add_updates();
    update.set_iteration(iteration_);
    update.set_lane(lane->number);
    update.set_lease(lease);
    update.set_kind(lane->state);
    service::SetPosition(*update.mutable_position(), lane->served);
    update.mutable_replay()->Assign(lane->replay.begin(), lane->replay.end());
    update.set_reserved(count);
    update.set_prefetched(lane->prefetched);
    if (lane->state == LaneUpdate::ENDED) *update.mutable_fault() = service::ToFault(*lane->end);
  }
}

void PrefetchBuffer::OnReportAck() {
  for (const auto& [lease, lane] : lanes_) {
    lane->granted = lane->asked;
    if (lane->first_move == Lane::Move::kReported) lane->first_move = Lane::Move::kKnown;
  }
}

void PrefetchBuffer::SetUnreserved(bool unreserved) {
  unreserved_ = unreserved;
  for (const auto& [lease, lane] : lanes_) {
    lane->asked = lane->granted = 0;
    lane->told = false;
  }
}

}  // namespace headrace::compat::tf_data
