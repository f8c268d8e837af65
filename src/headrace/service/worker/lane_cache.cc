#include "headrace/service/worker/lane_cache.h"

#include <algorithm>

namespace headrace::service {

size_t LaneCache::SegmentAt(uint64_t index) const {
  size_t place = segments_.size() - 1;
  while (place > 0 && segments_[place].log.base() > index) --place;
  return place;
}

uint64_t LaneCache::span() const {
  return segments_.empty() ? 0 : segments_.back().log.known() - segments_.front().log.base();
}

bool LaneCache::Begin(uint64_t index, std::string_view packed_position) {
  const auto next = std::ranges::find_if(
      segments_, [&](const Segment& segment) { return segment.log.known() >= index; });
  if (next != segments_.end() && next->log.base() <= index) {
    return next->log.PackedBefore(index) == packed_position;
  }
  segments_.insert(next, {LaneLog(index, packed_position)});
  return true;
}

void LaneCache::Ask(uint64_t index, uint64_t floor, uint64_t need, uint64_t through) {
  Segment& segment = segments_[SegmentAt(index)];
  segment.floor = std::max(segment.floor, floor);
  segment.need = std::max(segment.need, need);
  segment.through = std::max(segment.through, through);
}

void LaneCache::Want(uint64_t index, Request request) {
  wanted_.emplace(index, request);
  if (batches_.contains(index)) return Deliver(index);
  if (end_ && index >= end_->index) SetEnd(end_->index, end_->status);
}

void LaneCache::Withdraw(LinkId link) {
  std::erase_if(wanted_, [&](const auto& entry) { return entry.second.link == link; });
}

// Several ranks want the batch of a last step. If it had to be computed again, it stays for them.
void LaneCache::Deliver(uint64_t index) {
  const auto [first, end] = wanted_.equal_range(index);
  if (first == end) return;
  const Cached& cached = batches_.at(index);
  for (auto want = first; want != end; ++want) deliveries_.push_back({want->second, cached.batch});
  wanted_.erase(first, end);
  if (budget_.IsHalfFull() && !cached.is_recomputed) Evict(index, index + 1);
}

void LaneCache::Fail(uint64_t first, uint64_t end, const Status& error) {
  for (auto want = wanted_.lower_bound(first); want != wanted_.end() && want->first < end;) {
    deliveries_.push_back({want->second, error.ok() ? ReplayDiffers(lane_, want->first) : error});
    want = wanted_.erase(want);
  }
}

void LaneCache::SetEnd(uint64_t index, Status status) {
  if (!end_ || index < end_->index) end_ = End{index, std::move(status)};
  Fail(end_->index, UINT64_MAX, end_->status);
}

void LaneCache::Add(LaneResult result) {
  Segment& segment = segments_[SegmentAt(result.first)];
  (result.first < segment.log.known() ? segment.repaired_at : segment.extended_at) = ++results_;
  uint64_t index = result.first;
  for (LaneResult::Batch& batch : result.batches) Add(index++, std::move(batch));
  if (result.end) SetEnd(index, *std::move(result.end));
}

void LaneCache::Add(uint64_t index, LaneResult::Batch batch) {
  const size_t place = SegmentAt(index);
  LaneLog& log = segments_[place].log;
  if (index < log.base() || index > log.known()) return;  // Its readers have gone on, or left.
  const bool is_new = index == log.known();
  const Position after = std::exchange(batch.after, {});
  if (is_new) {
    log.Append(batch.output, after);
  } else if (log.PackedBefore(index + 1) != BatchRecord::Pack(after)) {
    return Fail(index, index + 1, ReplayDiffers(lane_, index));
  }
  const size_t bytes = is_new ? log.At(index).bytes : batch.output.value.ByteSize();
  if (batches_.try_emplace(index, Cached{std::move(batch), bytes, !is_new}).second) {
    budget_.used += bytes;
  }
  Deliver(index);
  JoinNext(place);
}

void LaneCache::JoinNext(size_t place) {
  Segment& segment = segments_[place];
  const uint64_t index = segment.log.known();
  if (place + 1 == segments_.size() || segments_[place + 1].log.base() != index) return;
  const Segment& next = segments_[place + 1];
  if (segment.log.PackedBefore(index) != next.log.PackedBefore(index)) {
    SetEnd(index, ReplayDiffers(lane_, index - 1));
  }
  segment.log.Append(next.log.Records(index, next.log.known()));
  Ask(index - 1, next.floor, next.need, next.through);
  segments_.erase(segments_.begin() + static_cast<ptrdiff_t>(place) + 1);
}

// Ranks pass a batch at slightly different times. So work evicts only what lies as far behind the
// first rank as the work lies ahead of it.
std::optional<LaneWork> LaneCache::Extension(const Segment& segment, uint64_t low,
                                             bool& lacks_room) {
  const uint64_t first = segment.log.known();
  if (first >= segment.through || (end_ && first >= end_->index)) return std::nullopt;
  const uint64_t reach = first < segment.need ? segment.need : segment.through;
  const uint64_t margin = reach - std::min(reach, segment.floor);
  EvictForRoom(std::max(low, segment.floor - std::min(segment.floor, margin)));
  const uint64_t goal = budget_.HasRoom() ? segment.through : segment.need;
  lacks_room |= goal < segment.through;
  if (goal <= first) return std::nullopt;
  return LaneWork{.first = first,
                  .count_max = goal - first,
                  .bytes_max = budget_.limit - std::min(budget_.used, budget_.limit)};
}

std::optional<LaneWork> LaneCache::NextWork(uint64_t low, bool& lacks_room) {
  std::optional<LaneWork> next;
  uint64_t oldest = UINT64_MAX;
  const auto consider = [&](std::optional<LaneWork> work, uint64_t served_at) {
    if (!work || served_at >= oldest) return;
    next = std::move(work);
    oldest = served_at;
  };
  for (const Segment& segment : segments_) {
    const auto want = wanted_.lower_bound(segment.log.base());
    if (want != wanted_.end() && want->first < segment.log.known()) {
      consider(LaneWork{.first = want->first}, segment.repaired_at);
    }
    consider(Extension(segment, low, lacks_room), segment.extended_at);
  }
  if (next) next->position = LogAt(next->first).Before(next->first);
  return next;
}

void LaneCache::Evict(uint64_t first, uint64_t end) {
  for (auto batch = batches_.lower_bound(first); batch != batches_.end() && batch->first < end;) {
    budget_.used -= batch->second.bytes;
    batch = batches_.erase(batch);
  }
}

void LaneCache::EvictForRoom(uint64_t end) {
  while (!budget_.HasRoom() && !batches_.empty() && batches_.begin()->first < end) {
    Evict(0, batches_.begin()->first + 1);
  }
}

void LaneCache::ForgetBelow(uint64_t index) {
  Evict(0, index);
  if (!wanted_.empty()) index = std::min(index, wanted_.begin()->first);
  while (segments_.size() > 1 && segments_.front().log.known() < index) {
    segments_.erase(segments_.begin());
  }
  LaneLog& log = segments_.front().log;
  log.ForgetBelow(std::min(index, log.known()));
}

void LaneCache::ForgetBetween(uint64_t first, uint64_t end) {
  if (const auto want = wanted_.lower_bound(first); want != wanted_.end()) {
    end = std::min(end, want->first);
  }
  if (end <= first) return;
  Evict(first, end);
  std::vector<Segment> kept;
  for (Segment& segment : segments_) {
    const uint64_t known = segment.log.known();
    if (known <= first) {
      kept.push_back(std::move(segment));
      continue;
    }
    if (segment.log.base() <= first) {
      kept.push_back({segment.log.Slice(segment.log.base(), first), std::min(segment.floor, first),
                      std::min(segment.need, first), std::min(segment.through, first)});
    }
    if (known < end) continue;
    segment.log.ForgetBelow(end);
    kept.push_back(std::move(segment));
  }
  segments_ = std::move(kept);
}

}  // namespace headrace::service
