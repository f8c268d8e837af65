#include "headrace/pipeline/course_phases.h"

#include <algorithm>

namespace headrace {
namespace {

// How many ranges the lanes may have read beyond the slowest, all together.
constexpr uint64_t kRangesAheadMax = 1 << 22;

// Lanes take a phase's ranges round-robin. See SplitAssignment.
struct RangeDealing {
  RangeDealing(const v1::Phase& phase, size_t lanes, bool rotates)
      : length(OrderLength(phase.order())),
        split_length(std::max<uint64_t>(1, phase.split_length())),
        lanes(lanes),
        pass(rotates ? phase.last_pass() : 0) {}

  // The index of the lane's sample number `count`. It may be beyond the end.
  __uint128_t IndexOf(uint32_t lane, uint64_t count) const {
    const __uint128_t split =
        __uint128_t{count / split_length} * lanes + ShareOfLane(lane, pass, lanes);
    return split * split_length + count % split_length;
  }
  uint64_t Clipped(__uint128_t index) const {
    return static_cast<uint64_t>(std::min<__uint128_t>(index, std::min(length, kLengthMax)));
  }

  uint64_t length;
  uint64_t split_length;
  uint64_t lanes;
  uint64_t pass;
};

uint64_t BeginOf(const v1::Phase& phase, uint32_t lane) {
  return std::cmp_less(lane, phase.begins_size()) ? phase.begins(static_cast<int>(lane)) : 0;
}

// The indices of the first `counts[lane]` samples of each lane.
StatusOr<IndexSet> TakenByLanes(const RangeDealing& dealing, std::span<const uint64_t> counts) {
  const uint64_t common = std::ranges::min(counts) / dealing.split_length * dealing.split_length;
  std::vector<IndexSet::Range> ranges = {{0, dealing.Clipped(__uint128_t{common} * dealing.lanes)}};
  for (uint32_t lane = 0; lane < counts.size(); ++lane) {
    for (uint64_t count = common; count < counts[lane]; count += dealing.split_length) {
      const __uint128_t first = dealing.IndexOf(lane, count);
      const uint64_t length = std::min(dealing.split_length, counts[lane] - count);
      if (first + length > dealing.Clipped(first + length)) return CourseMismatch();
      if (ranges.size() == kRangesAheadMax) return InvalidArgument("the lanes are too far apart");
      ranges.push_back({dealing.Clipped(first), dealing.Clipped(first + length)});
    }
  }
  return IndexSet(std::move(ranges));
}

// Marks the inputs that `shape` lacks, so that they stay out of this order if they come back.
// Returns the name of one that the order draws on, if any.
std::string OmitDropped(v1::Order& order, const OrderShape& shape) {
  std::map<std::string_view, const OrderShape*> known;
  for (const OrderShape& input : shape.inputs) known[input.whole.name()] = &input;
  std::string drawn;
  const auto omit = [&](v1::Order::Pass& pass) {
    if (pass.inputs().empty() || !OrderOfMix(pass).ok()) return;
    const MixSchedule schedule(pass.mix());
    for (size_t i = 0; v1::Order& input : *pass.mutable_inputs()) {
      const bool is_drawn = schedule.IsDrawn(i++) && OrderLength(input) > 0;
      if (input.is_omitted()) continue;
      const auto found = known.find(input.name());
      input.set_is_omitted(found == known.end());
      const std::string name =
          input.is_omitted() ? input.name() : OmitDropped(input, *found->second);
      if (is_drawn && !name.empty()) drawn = name;
    }
  };
  std::ranges::for_each(*order.mutable_begun(), omit);
  if (order.next_pass() < order.passes()) omit(*order.mutable_later());
  return drawn;
}

// Removes the phases that no lane will read again.
void ForgetPhases(v1::Course::Part& part, std::span<const LaneProgress> lanes) {
  const PhasePlace first = std::ranges::min(lanes, {}, &LaneProgress::saved).saved;
  auto& phases = *part.mutable_phases();
  const auto is_needed = [&](const v1::Phase& phase) {
    return PhasePlace{phase.last_pass(), phase.id(), kEndless} >= first;
  };
  phases.erase(phases.begin(), std::find_if(phases.begin(), phases.end() - 1, is_needed));
}

// Puts the lanes' last samples back into `rest` where they are begun, and their inputs are dropped.
Status PutBackDropped(v1::Order& rest, const v1::Course::Part& part, std::span<LaneProgress> lanes,
                      const OrderShape& shape) {
  std::vector<bool> is_dropped(lanes.size());
  for (const v1::Phase& phase : part.phases()) {
    const auto lookup = OrderLookup::Make(phase.order(), shape);
    const RangeDealing dealing(phase, lanes.size(), part.rotates());
    for (uint32_t lane = 0; lane < lanes.size() && lookup.ok(); ++lane) {
      const uint64_t count = lanes[lane].count;
      if (!lanes[lane].has_begun_last || count <= BeginOf(phase, lane) ||
          std::cmp_greater_equal(lane, phase.ends_size()) ||
          count > phase.ends(static_cast<int>(lane))) {
        continue;
      }
      const uint64_t index =
          dealing.Clipped(dealing.IndexOf(lane, count - BeginOf(phase, lane) - 1));
      is_dropped[lane] = index < dealing.length && !(*lookup)->Find({index}, 0, 0);
      if (is_dropped[lane]) HR_RETURN_IF_ERROR(PutBack(rest, phase.order(), index));
    }
  }
  for (size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane].has_begun_last = is_dropped[lane];
  return {};
}

// Ends the phase at each lane's reach, and returns the phase of what is left of its order.
StatusOr<v1::Phase> EndRanges(v1::Phase& phase, std::span<const LaneProgress> lanes, bool rotates,
                              const ChangedSource* now) {
  std::vector<uint64_t> counts;
  for (uint32_t lane = 0; lane < lanes.size(); ++lane) {
    const uint64_t begin = BeginOf(phase, lane);
    const bool is_in_phase = lanes[lane].pass == phase.last_pass() && lanes[lane].count > begin;
    phase.add_ends(is_in_phase ? lanes[lane].count : begin);
    counts.push_back(is_in_phase ? lanes[lane].count - begin : 0);
  }
  const RangeDealing dealing(phase, lanes.size(), rotates);
  HR_ASSIGN_OR_RETURN(const IndexSet taken, TakenByLanes(dealing, counts));
  v1::Phase rest;
  HR_ASSIGN_OR_RETURN(*rest.mutable_order(),
                      RestOf(phase.order(), taken, now ? &*now->course.shape : nullptr));
  *rest.mutable_begins() = phase.ends();
  rest.set_split_length(now ? now->plan.split_length : phase.split_length());
  return rest;
}

Status CheckNoneIsHeld(v1::Course::Part& part, const ChangedSource& now) {
  for (v1::Phase& phase : *part.mutable_phases()) {
    const std::string input = OmitDropped(*phase.mutable_order(), *now.course.shape);
    if (!input.empty() && !now.holder.empty()) return DroppedWhileHeld(input, now.holder);
  }
  return {};
}

}  // namespace

StatusOr<v1::Order> OrderLeft(const v1::Course::Part& part, std::span<const LaneProgress> lanes) {
  const auto is_first_pass = [](const v1::Phase& phase) { return phase.first_pass() == 0; };
  const auto last = std::find_if(part.phases().rbegin(), part.phases().rend(), is_first_pass);
  if (last == part.phases().rend() || part.repeats() > 0) return CourseMismatch();
  v1::Phase phase = *last;
  HR_ASSIGN_OR_RETURN(v1::Phase rest, EndRanges(phase, lanes, part.rotates(), nullptr));
  return std::move(*rest.mutable_order());
}

Status DroppedWhileHeld(const std::string& input, const std::string& holder) {
  return InvalidArgument(holder, " still holds samples of input '", input,
                         "'; give that input the weight 0 now, and drop it from a later state");
}

// The change is made in the latest pass that a lane has reached. Lanes that are behind finish their
// pass as it was.
Status ChangePhases(v1::Course::Part& part, std::span<LaneProgress> lanes,
                    const ChangedSource* now) {
  if (part.phases().empty() || lanes.empty()) return CourseMismatch();
  const bool has_order = part.phases(0).has_order();
  if (now && has_order != now->course.shape.has_value()) return CourseMismatch();
  const uint64_t pass =
      std::max(part.pass(), std::ranges::max(lanes, {}, &LaneProgress::pass).pass);
  if (pass > kLengthMax) return CourseMismatch();
  ForgetPhases(part, lanes);
  uint64_t id = part.phases().rbegin()->id();
  std::optional<v1::Phase> later;
  if (now ? now->repeats : part.phases().rbegin()->last_pass() == kEndless) {
    later = now ? now->course.part.phases(0) : *part.phases().rbegin();
  }
  while (part.phases_size() > 1 && part.phases().rbegin()->first_pass() > pass) {
    part.mutable_phases()->RemoveLast();
  }
  v1::Phase& current = *part.mutable_phases()->rbegin();
  current.set_last_pass(pass);
  v1::Phase rest;
  if (has_order) {
    HR_ASSIGN_OR_RETURN(rest, EndRanges(current, lanes, part.rotates(), now));
    if (now) {
      HR_RETURN_IF_ERROR(PutBackDropped(*rest.mutable_order(), part, lanes, *now->course.shape));
      HR_RETURN_IF_ERROR(CheckNoneIsHeld(part, *now));
    }
  } else {
    rest.set_first_split(current.first_split() + current.splits());
    if (now && now->plan.splits < rest.first_split()) return CourseMismatch();
    rest.set_splits(now ? now->plan.splits - rest.first_split() : 0);
    for (LaneProgress& lane : lanes) lane.has_begun_last = false;
  }
  rest.set_id(++id);
  rest.set_first_pass(pass);
  rest.set_last_pass(pass);
  *part.add_phases() = std::move(rest);
  if (later) {
    later->set_id(++id);
    later->set_first_pass(pass + 1);
    *part.add_phases() = *std::move(later);
  }
  part.set_pass(pass);
  part.set_digest(now ? now->course.part.digest() : 0);
  return {};
}

}  // namespace headrace
