#include "headrace/service/reader/lane_merger.h"

#include <algorithm>

namespace headrace::service {
namespace {

// While batches are skipped, each lane is asked for this many at a time.
constexpr uint64_t kSkipChunk = 64;

}  // namespace

LaneMerger::LaneMerger(const v1::Bookmark& start, const Plan& plan, const RankShare& share)
    : epoch_(start.epoch()),
      share_(share),
      cutting_(CuttingOf(plan, share)),
      in_rounds_(plan.round_size > 0),
      turn_size_(std::max(1U, plan.round_size)),
      skip_(plan.skip),
      end_(plan.take == kEndless ? kEndless : plan.skip + plan.take),
      next_lane_(start.next_lane()),
      turns_(start.turns()) {
  for (uint32_t number = 0; number < plan.lanes; ++number) {
    const v1::Bookmark::Lane& saved = start.lanes().empty() ? v1::Bookmark::Lane::default_instance()
                                                            : start.lanes(static_cast<int>(number));
    v1::LaneRef ref;
    ref.set_epoch(epoch_);
    ref.set_lane(number);
    ref.set_variant(start.variant());
    LaneLog log(saved.index(), ToPosition(saved.position()));
    if (saved.ended()) log.End({});
    lanes_.push_back({{ref, log}, saved.index(), saved.index(), saved.ended()});
    live_lanes_ += saved.ended() ? 0 : 1;
  }
}

std::optional<uint32_t> LaneMerger::LookAhead() {
  const uint32_t ranks = share_.world_size;
  // With rounds, each lane's last batches are spread on their own, and so is the rest of a round.
  uint64_t most = in_rounds_ && take_left() >= ranks ? kEndless : take_left();
  std::vector<uint64_t> rows;
  uint64_t spare_rows = 0;   // The rows after the first full step, beyond one for each batch.
  Turn turn{next_lane_, 0};  // Its index counts from the lane's next batch.
  for (size_t ended = 0; rows.size() < most && ended < lanes_.size();) {
    if (spare_rows >= ranks || rows.size() >= lanes_.size() + 3 * size_t{ranks}) return ranks;
    const LaneLog& log = follower(turn.lane).log();
    const uint64_t index = lanes_[turn.lane].taken + turn.index;
    if (index < log.known()) {
      if (rows.empty() && ended == 0 && in_turn_ > 0)
        most = std::min<uint64_t>(most, ranks - in_turn_);
      rows.push_back(std::max<uint64_t>(1, log.SizeOf(index).valid_rows));
      if (rows.size() > ranks) spare_rows += rows.back() - 1;
      ended = 0;
    } else if (!log.end()) {
      awaited_lane_ = turn.lane;
      while (Reach(turn.lane, 1) <= index) ahead_ = 2 * ahead_ + 1;
      return std::nullopt;
    } else if (!log.end()->ok()) {
      return ranks;
    } else {
      ended = in_rounds_ && !rows.empty() ? lanes_.size() : ended + 1;
    }
    if (!in_rounds_ || rows.empty()) turn.lane = (turn.lane + 1) % lanes_.size();
    if (in_rounds_ ? !rows.empty() : turn.lane == next_lane_) ++turn.index;
  }
  return StepLength(rows, ranks).value_or(ranks);
}

bool LaneMerger::GatherStep() {
  if (cutting_ == Cutting::kImpossible) return Gather(share_.world_size);
  awaited_lane_.reset();
  const std::optional<uint32_t> length = Gather(0) ? LookAhead() : std::nullopt;
  if (!length || !Gather(*length)) return false;
  cuts_step_ = *length < share_.world_size;
  if (in_turn_ > 0) EndTurn();
  return true;
}

void LaneMerger::EndTurn() {
  in_turn_ = 0;
  next_lane_ = (next_lane_ + 1) % lanes_.size();
}

bool LaneMerger::Gather(uint32_t count) {
  while ((skip_left() > 0 || step_.size() < count) && take_left() > 0 && live_lanes_ > 0) {
    Lane& lane = lanes_[next_lane_];
    const LaneLog& log = lane.follower.log();
    const bool has_batch = lane.taken < log.known();
    if (!has_batch && !(log.end() && log.end()->ok())) return false;
    if (!lane.passed && !std::exchange(lane.moved, true)) moved_.push_back(next_lane_);
    if (has_batch) {
      if (skip_left() > 0) {
        lane.floor = lane.taken + 1;
      } else {
        step_.push_back({next_lane_, lane.taken});
      }
      ++lane.taken;
      ++turns_;
      if (++in_turn_ < turn_size_) continue;
    } else if (!std::exchange(lane.passed, true)) {
      --live_lanes_;
    }
    EndTurn();
    if (in_rounds_ && !step_.empty()) break;
  }
  return true;
}

std::optional<PendingBatch> LaneMerger::NextStep() {
  while (GatherStep()) {
    const std::vector<Turn> step = std::exchange(step_, {});
    for (const Turn& turn : step) lanes_[turn.lane].floor = turn.index + 1;
    if (const std::optional<uint32_t> pick = share_.Pick(step.size())) {
      return BatchOf(step, *pick);
    }
    // A lane's last round may be short and dropped while other lanes go on.
    if (in_rounds_ && !step.empty()) continue;
    finished_ = true;
    return PendingBatch{.epoch = epoch_, .ends_epoch = true};
  }
  const std::optional<Status>& error = follower(next_lane_).log().end();
  if (!error || awaited_lane_) return std::nullopt;
  finished_ = true;
  return PendingBatch{.epoch = epoch_, .lane = next_lane_, .result = *error};
}

PendingBatch LaneMerger::BatchOf(const std::vector<Turn>& step, uint32_t pick) {
  std::vector<uint64_t> rows;
  if (share_.last_step == LastStep::kSpread) {
    for (const Turn& turn : step)
      rows.push_back(follower(turn.lane).log().SizeOf(turn.index).valid_rows);
  }
  PendingBatch pending{.epoch = epoch_, .delta = TakeDelta()};
  if (cuts_step_) {
    const RankPart ours = PartOf(rows, share_);
    pick = ours.run;
    if (ours.rows.count < rows[pick]) pending.part = ours.rows;
  } else {
    pending.padding = pick != share_.rank;
    pending.epoch_pads =
        !rows.empty() && (rows.size() < share_.world_size || std::ranges::count(rows, 0) > 0);
  }
  const LaneLog& log = follower(step[pick].lane).log();
  pending.lane = step[pick].lane;
  pending.index = step[pick].index;
  pending.bytes = log.SizeOf(pending.index).bytes;
  pending.is_fetched = pending.part && cutting_ == Cutting::kByWorker;
  if (pending.is_fetched) pending.position = log.Before(pending.index);
  return pending;
}

BookmarkDelta LaneMerger::TakeDelta() {
  BookmarkDelta delta{.next_lane = next_lane_, .turns = turns_};
  for (uint32_t number : moved_) {
    Lane& lane = lanes_[number];
    lane.moved = false;
    delta.moves.push_back(
        {number, lane.taken, lane.follower.log().Before(lane.taken), lane.passed});
  }
  moved_.clear();
  return delta;
}

LaneFollower::Bounds LaneMerger::BoundsOf(uint32_t lane, uint64_t steps) const {
  return {lanes_[lane].floor, Reach(lane, std::min<uint64_t>(steps, 1)), Reach(lane, steps)};
}

uint64_t LaneMerger::Reach(uint32_t lane, uint64_t steps) const {
  const uint64_t taken = lanes_[lane].taken;
  if (steps == 0 || finished_ || live_lanes_ == 0) return taken;
  const uint64_t batches = std::min(skip_left(), kSkipChunk * live_lanes_) +
                           std::min(take_left(), steps * share_.world_size - step_.size());
  const uint64_t turns = DivideUp(batches, uint64_t{live_lanes_} * turn_size_);
  return ahead_ + std::max(taken, taken + turns * turn_size_ - (lane == next_lane_ ? in_turn_ : 0));
}

}  // namespace headrace::service
