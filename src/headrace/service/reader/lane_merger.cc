#include "headrace/service/reader/lane_merger.h"

#include <algorithm>

namespace headrace::service {
namespace {

// While batches are skipped, each lane is asked for this many at a time.
constexpr uint64_t kSkipChunk = 64;

std::vector<LaneFollower> FollowersAt(const v1::Bookmark& start, uint32_t lanes,
                                      uint64_t first_id) {
  std::vector<LaneFollower> followers;
  followers.reserve(lanes);
  for (uint32_t number = 0; number < lanes; ++number) {
    const v1::Bookmark::Lane& saved = start.lanes().empty() ? v1::Bookmark::Lane::default_instance()
                                                            : start.lanes(static_cast<int>(number));
    v1::LaneRef ref;
    ref.set_epoch(start.epoch());
    ref.set_lane(number);
    ref.set_variant(start.variant());
    followers.emplace_back(first_id + number, std::move(ref), LogAt(saved));
    if (saved.ended()) followers.back().End({});
  }
  return followers;
}

}  // namespace

LaneMerger::LaneMerger(const v1::Bookmark& start, const Plan& plan, const RankShare& share,
                       uint64_t first_id)
    : epoch_(start.epoch()),
      share_(share),
      cutting_(CuttingOf(plan, share)),
      in_rounds_(plan.round_size > 0),
      skip_(plan.skip),
      end_(plan.take == kEndless ? kEndless : plan.skip + plan.take),
      followers_(FollowersAt(start, plan.lanes, first_id)),
      order_(start, plan, followers_),
      next_lane_(start.next_lane()),
      period_(start.period()),
      turns_(start.turns()) {
  for (const LaneFollower& follower : followers_) {
    lanes_.push_back({{.floor = follower.log().base()}, follower.end().has_value()});
  }
}

LaneMerger::State LaneMerger::Seek() {
  if (gathered_.size() >= take_left()) return State::kOver;
  State state = order_.Seek();
  for (; state == State::kLaneEnded; state = order_.Seek()) {
    ends_.push_back({order_.ended_lane(), turns_ + gathered_.size()});
    if (in_rounds_ && !gathered_.empty()) break;
  }
  return state;
}

LaneMerger::State LaneMerger::Gather() {
  const State state = Seek();
  if (state != State::kBatch) return state;
  const uint32_t lane = order_.lane();
  const uint64_t index = order_.NextOf(lane);
  if (discards_ && !in_rounds_ && gathered_.size() % share_.world_size != share_.rank) {
    followers_[lane].Discard(index);
    Touch(lane);
  }
  gathered_.push_back({lane, index, order_.Take().valid_rows, order_.period()});
  return state;
}

bool LaneMerger::Skip() {
  while (skip_left() > 0) {
    const State state = Gather();
    if (state != State::kBatch) return state == State::kOver;
    Pass(1, /*with_later_ends=*/false);
  }
  return true;
}

// With rounds, each lane's last batches are spread on their own.
LaneMerger::State LaneMerger::Peek(size_t place, uint64_t& rows) {
  if (!in_rounds_) {
    const State state = place < gathered_.size() ? State::kBatch : Gather();
    if (state == State::kBatch) rows = std::max<uint64_t>(1, gathered_[place].rows);
    return state;
  }
  const LaneFollower& lane = followers_[order_.lane()];
  const uint64_t index = order_.NextOf(order_.lane()) + place;
  if (index < lane.log().known()) {
    rows = std::max<uint64_t>(1, lane.log().At(index).valid_rows);
    return State::kBatch;
  }
  if (!lane.end()) return State::kWaiting;
  return lane.end()->ok() ? State::kOver : State::kFailed;
}

std::optional<uint32_t> LaneMerger::LookAhead() {
  const uint32_t ranks = share_.world_size;
  uint64_t most = take_left();
  if (in_rounds_) {
    const State state = Seek();
    if (state == State::kWaiting) return std::nullopt;
    if (state != State::kBatch) return ranks;
    if (most >= ranks) most = kEndless;
    // What skip() has left of a round is spread on its own too.
    if (order_.in_turn() > 0) most = std::min<uint64_t>(most, ranks - order_.in_turn());
  }
  for (uint64_t rows = 0; peeked_ < most;) {
    if (spare_rows_ >= ranks || peeked_ >= lanes_.size() + 3 * size_t{ranks}) {
      ahead_ = peeked_ - ranks;
      return ranks;
    }
    const State state = Peek(peeked_, rows);
    if (state == State::kOver) break;
    if (state == State::kFailed) return ranks;
    if (state == State::kBatch) {
      if (++peeked_ > ranks) spare_rows_ += rows - 1;
      continue;
    }
    if (peeked_ >= ranks && Peek(peeked_ - 1, rows) == State::kBatch) {
      const uint64_t more = DivideUp(ranks - spare_rows_, std::max<uint64_t>(1, rows - 1));
      ahead_ = std::max(ahead_, peeked_ - ranks + more);
    }
    return std::nullopt;
  }
  std::vector<uint64_t> rows(peeked_);
  for (size_t place = 0; place < rows.size(); ++place) Peek(place, rows[place]);
  return StepLength(rows, ranks).value_or(ranks);
}

std::optional<uint32_t> LaneMerger::GatherStep() {
  if (!Skip()) return std::nullopt;
  const std::optional<uint32_t> length =
      cutting_ == Cutting::kImpossible ? share_.world_size : LookAhead();
  if (!length) return std::nullopt;
  while (gathered_.size() < *length) {
    const State state = Gather();
    if (state == State::kWaiting || state == State::kFailed) return std::nullopt;
    if (state != State::kBatch || (in_rounds_ && order_.in_turn() == 0)) break;
  }
  order_.EndTurn();
  peeked_ = spare_rows_ = 0;
  return length;
}

void LaneMerger::Pass(size_t count, bool with_later_ends) {
  const auto move = [&](uint32_t number) -> Lane& {
    if (!std::exchange(lanes_[number].moved, true)) moved_.push_back(number);
    Touch(number);
    next_lane_ = number + 1 == lanes_.size() ? 0 : number + 1;
    return lanes_[number];
  };
  const auto pass_ends = [&] {
    for (; !ends_.empty() && ends_.front().turns <= turns_; ends_.pop_front()) {
      move(ends_.front().lane).ended = true;
    }
  };
  for (; count > 0; --count, ++turns_, gathered_.pop_front()) {
    pass_ends();
    const Turn& turn = gathered_.front();
    move(turn.lane).bounds.floor = turn.index + 1;
    period_ = turn.period;
  }
  if (with_later_ends) pass_ends();
}

std::optional<PendingBatch> LaneMerger::NextStep() {
  while (const std::optional<uint32_t> length = GatherStep()) {
    const size_t count = std::min<size_t>(*length, gathered_.size());
    std::optional<PendingBatch> pending;
    if (const std::optional<uint32_t> pick = share_.Pick(count)) {
      pending = BatchOf(count, *pick, /*is_cut=*/*length < share_.world_size);
    }
    Pass(count, /*with_later_ends=*/count < *length);
    if (pending) {
      pending->delta = TakeDelta();
      return pending;
    }
    // A lane's last round may be short and dropped while other lanes go on.
    if (in_rounds_ && count > 0) continue;
    finished_ = true;
    TouchAll();
    return PendingBatch{.epoch = epoch_, .ends_epoch = true};
  }
  const std::optional<Status>& error = followers_[order_.lane()].end();
  if (!error) return std::nullopt;
  finished_ = true;
  TouchAll();
  return PendingBatch{.epoch = epoch_, .lane = order_.lane(), .result = *error};
}

PendingBatch LaneMerger::BatchOf(size_t count, uint32_t pick, bool is_cut) const {
  const std::ranges::subrange step(gathered_.begin(),
                                   gathered_.begin() + static_cast<ptrdiff_t>(count));
  PendingBatch pending{.epoch = epoch_};
  if (is_cut) {
    std::vector<uint64_t> rows;
    for (const Turn& turn : step) rows.push_back(turn.rows);
    const RankPart ours = PartOf(rows, share_);
    pick = ours.run;
    if (ours.rows.count < rows[pick]) pending.part = ours.rows;
  } else {
    pending.padding = pick != share_.rank;
    pending.epoch_pads =
        share_.last_step == LastStep::kSpread &&
        (count < share_.world_size || std::ranges::count(step, 0, &Turn::rows) > 0);
  }
  pending.lane = gathered_[pick].lane;
  pending.index = gathered_[pick].index;
  const LaneLog& log = followers_[pending.lane].log();
  pending.bytes = log.At(pending.index).bytes;
  pending.is_fetched = pending.part && cutting_ == Cutting::kByWorker;
  if (pending.is_fetched) pending.position = log.Before(pending.index);
  return pending;
}

BookmarkDelta LaneMerger::TakeDelta() {
  BookmarkDelta delta{.next_lane = next_lane_, .turns = turns_, .period = period_};
  delta.moves.reserve(moved_.size());
  for (uint32_t number : moved_) {
    Lane& lane = lanes_[number];
    lane.moved = false;
    delta.moves.push_back({number, lane.ended, lane.bounds.floor});
    delta.records += followers_[number].log().RecordBefore(lane.bounds.floor);
  }
  moved_.clear();
  return delta;
}

uint64_t LaneMerger::BatchesFor(uint64_t steps) const {
  const uint64_t batches =
      std::min(skip_left(), kSkipChunk * order_.live_lanes()) +
      std::min(take_left(), steps * share_.world_size + (in_rounds_ ? 0 : ahead_));
  return std::max<uint64_t>(batches, gathered_.size() + 1) - gathered_.size();
}

void LaneMerger::Raise(uint64_t LaneFollower::Bounds::* bound, uint64_t batches) {
  order_.Forecast(batches, [&](uint32_t lane, uint64_t reach) {
    LaneFollower::Bounds& bounds = lanes_[lane].bounds;
    if (in_rounds_) reach += ahead_;
    // Of a round whose batches are discarded as they come, only the next one is needed.
    const uint64_t known = followers_[lane].log().known();
    if (in_rounds_ && discards_ && bound == &LaneFollower::Bounds::need) reach = known + 1;
    if (reach <= bounds.*bound || reach <= known) return;
    bounds.*bound = reach;
    bounds.through = std::max(bounds.through, reach);
    Touch(lane);
  });
}

// Each bound moves only once the merge has used up a good part of it. So the lanes that are
// visited, and the messages, are few for each batch.
void LaneMerger::Ask(const Demand& demand) {
  if (demand.steps == 0 || finished_) return;
  const uint64_t seen = turns_ + gathered_.size();
  const uint64_t most = in_rounds_ && discards_ ? UINT64_MAX : demand.batches_max;
  const uint64_t half = most - most / 2;
  if (std::exchange(is_unbounded_, most == UINT64_MAX) && !is_unbounded_) {
    // Lanes that have waited for peers in vain must not start with what was meant for those.
    for (uint32_t lane = 0; lane < lanes_.size(); ++lane) {
      if (followers_[lane].worker() != WorkerId::kNone) continue;
      LaneFollower::Bounds& bounds = lanes_[lane].bounds;
      bounds.need = bounds.due = bounds.through = 0;
    }
    due_end_ = through_end_ = 0;
  }
  if (BoundsOf(order_.lane()).need <= followers_[order_.lane()].log().known()) {
    const uint64_t needed = std::min(BatchesFor(1), half);
    Raise(&LaneFollower::Bounds::need, needed);
    if (seen + needed > due_end_) {
      const uint64_t due =
          std::min(BatchesFor(std::min(demand.steps, demand.steps_per_report)), half);
      Raise(&LaneFollower::Bounds::due, due);
      due_end_ = seen + due;
    }
  }
  const uint64_t batches = std::min(BatchesFor(demand.steps), most);
  if (seen + batches < through_end_ + std::max<uint64_t>(1, batches / 4)) return;
  Raise(&LaneFollower::Bounds::through, batches);
  through_end_ = seen + batches;
}

void LaneMerger::DiscardFromRounds(uint32_t lane) {
  const uint64_t first = order_.NextOf(lane);
  uint64_t& index = lanes_[lane].sorted;
  for (index = std::max(index, first); index < followers_[lane].log().known(); ++index) {
    if ((index - first) % share_.world_size != share_.rank) followers_[lane].Discard(index);
  }
}

void LaneMerger::Touch(uint32_t lane) {
  if (!std::exchange(lanes_[lane].touched, true)) touched_.push_back(lane);
}

void LaneMerger::TouchAll() {
  for (uint32_t lane = 0; lane < lanes_.size(); ++lane) Touch(lane);
}

std::vector<uint32_t> LaneMerger::TakeTouched() {
  for (uint32_t lane : touched_) {
    lanes_[lane].touched = false;
    lanes_[lane].bounds.eager = discards_ && in_rounds_;
    if (discards_ && in_rounds_) DiscardFromRounds(lane);
  }
  return std::exchange(touched_, {});
}

}  // namespace headrace::service
