#include "headrace/pipeline/input_stats.h"

#include <algorithm>
#include <numeric>

#include "headrace/pipeline/course_lanes.h"
#include "headrace/pipeline/mix_position.h"
#include "headrace/pipeline/mix_schedule.h"

namespace headrace {
namespace {

// Without a tally it has only the names.
std::vector<InputStats> StatsOfTally(const v1::Source& source, const Plan& plan,
                                     const InputTally* tally) {
  if (tally && !tally->is_known()) tally = nullptr;
  std::vector<InputStats> stats;
  for (int i = 0; i < source.mix().inputs_size(); ++i) {
    InputStats& input = stats.emplace_back(InputName(source.mix(), i));
    input.inputs = StatsOfTally(source.mix().inputs(i).pipeline().source(), plan.inputs[i],
                                tally ? tally->Inner(i) : nullptr);
    if (!tally) continue;
    input.units = input.samples = tally->samples()[i];
    input.passes = CountPasses(plan.inputs[i], tally->samples()[i]);
  }
  return stats;
}

// Whether the plan takes its samples from an order that a change of course has left.
bool FollowsOrder(const Plan& plan) { return plan.course && plan.course->shape; }

// What is left of that order.
std::optional<v1::Order> OrderLeftAt(const Plan& plan, std::span<const Reach> reaches) {
  std::vector<LaneProgress> lanes;
  for (const Reach& reach : reaches) {
    if (reach.pass > 0) return std::nullopt;
    lanes.push_back({.count = reach.count});
  }
  StatusOr<v1::Order> left = OrderLeft(plan.course->part, lanes);
  return left.ok() ? std::optional(*std::move(left)) : std::nullopt;
}

// A pass that has gained samples counts by its new length.
std::optional<double> PassesOfOrder(const v1::Order& left, const OrderShape& shape) {
  const uint64_t length = left.later().length();
  if (length == 0 || length == kEndless) return std::nullopt;
  __uint128_t done = __uint128_t{left.next_pass()} * length;
  for (const v1::Order::Pass& pass : left.begun())
    done -= std::min<__uint128_t>(done, pass.length());
  if (!shape.inputs.empty()) done = left.given();
  return static_cast<double>(done * std::max<uint64_t>(1, shape.copies)) /
         static_cast<double>(length);
}

// `left` is what is left of the plan's order, if that is known. It has the counts of one pass.
std::vector<InputStats> StatsOfOrder(const v1::Source& source, const Plan& plan,
                                     const OrderShape& shape, const v1::Order* left) {
  std::vector<InputStats> stats = StatsOfTally(source, plan, nullptr);
  if (!left || left->next_pass() > 1) return stats;
  const v1::Order::Pass& pass = left->begun().empty() ? left->later() : left->begun(0);
  for (size_t i = 0; i < shape.inputs.size() && std::cmp_less(i, pass.inputs_size()); ++i) {
    const v1::Order& input = pass.inputs(static_cast<int>(i));
    stats[i].units = stats[i].samples = input.given();
    stats[i].passes = PassesOfOrder(input, shape.inputs[i]);
    stats[i].inputs = StatsOfOrder(source.mix().inputs(static_cast<int>(i)).pipeline().source(),
                                   plan.inputs[i], shape.inputs[i], &input);
  }
  return stats;
}

// The positions of the lanes that are in the latest pass of a repeat after the mix. A lane's mix
// counts anew in each, so the others are at their start. None if a position is not a mix's.
std::optional<std::vector<MixPosition>> LatestMixPositions(const LanePlaces& places) {
  const uint64_t latest = std::ranges::max(places.reaches, {}, &Reach::pass).pass;
  std::vector<MixPosition> lanes(places.cursors.size());
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    if (places.cursors[lane].empty() || places.reaches[lane].pass < latest) continue;
    StatusOr<MixPosition> read = MixPosition::FromLane(places.cursors[lane]);
    if (!read.ok()) return std::nullopt;
    if (read->pass < latest) {  // A later stage has read on into the next pass.
      for (MixPosition::Input& input : read->inputs) input = {.key = input.key};
    }
    std::map<uint64_t, const Reach::Input*> reached;
    for (const Reach::Input& input : places.reaches[lane].inputs) reached[input.key] = &input;
    for (MixPosition::Input& input : read->inputs) {
      const auto found = reached.find(input.key);
      if (found == reached.end()) continue;
      input.samples = found->second->samples;
      input.units = found->second->units;
      input.reach_pass = found->second->pass;
      input.reach_count = found->second->count;
    }
    lanes[lane] = *std::move(read);
  }
  return lanes;
}

}  // namespace

InputCounter::InputCounter(const v1::Source& source, const Plan& plan)
    : source_(source), plan_(plan) {
  if (plan.mix_order) {
    if (!plan.indexed() && !FollowsOrder(plan)) ranges_.emplace(plan);
    return;
  }
  for (int i = 0; i < source.mix().inputs_size(); ++i) {
    inputs_.emplace_back(source.mix().inputs(i).pipeline().source(), plan.inputs[i]);
    input_by_key_[InputKey(source.mix(), i)] = i;
  }
}

std::vector<InputStats> InputCounter::Count(const v1::Bookmark& bookmark) {
  if (!source_.has_mix()) return {};
  if (plan_.is_v1 || plan_.on_demand) return StatsOfTally(source_, plan_, nullptr);
  if (plan_.indexed()) return CountIndexed(bookmark.taken());
  // Before a shard point, every lane reads everything.
  LanePlaces places(plan_.has_shard_point ? 1 : plan_.lanes);
  std::vector<Position> cursors(places.cursors.size());
  for (int lane = 0; lane < std::min<int64_t>(bookmark.lanes_size(), std::ssize(cursors)); ++lane) {
    LanePosition read =
        LanePosition::Read(bookmark.lanes(lane).position(), plan_.skip_rules.size());
    places.reaches[lane] = std::move(read.reach);
    places.cursors[lane] = cursors[lane] = std::move(read.cursors);
  }
  return CountInLanes(places);
}

// `taken` counts the input of the batch stage that may be resized, if there is one.
std::vector<InputStats> InputCounter::CountIndexed(uint64_t taken) const {
  if (FollowsOrder(plan_)) {
    const PlannedCourse& course = *plan_.course;
    const v1::Order& order = course.part.phases(0).order();
    const StatusOr<v1::Order> left = RestOf(
        order, TakenOfOrder(SamplesTaken(taken, plan_, course.order_place), course.part), nullptr);
    return StatsOfOrder(source_, plan_, *course.shape, left.ok() ? &*left : nullptr);
  }
  InputTally tally(plan_);
  const PlannedStages& stages = plan_.indexed_stages;
  const Plan::Resizable& resizable = plan_.resizable;
  if (resizable.id == 0) {
    tally.AddOutputs(0, std::min(taken, plan_.length));
  } else if (const uint64_t length = resizable.input_length; length > 0) {
    const size_t before =
        std::ranges::find(stages, resizable.id, &PlannedStage::id) - stages.begin();
    const bool drops = resizable.batch.remainder == v1::Stage::Batch::DROP;
    tally.Add(before, 0, length - (drops ? length % resizable.batch.size : 0), taken / length);
    tally.Add(before, 0, taken % length);
  }
  return StatsOfTally(source_, plan_, &tally);
}

std::vector<InputStats> InputCounter::CountInLanes(const LanePlaces& places) {
  if (!source_.has_mix()) return {};
  if (FollowsOrder(plan_)) {
    const std::optional<v1::Order> left = OrderLeftAt(plan_, places.reaches);
    return StatsOfOrder(source_, plan_, *plan_.course->shape, left ? &*left : nullptr);
  }
  if (!ranges_) return CountInMixedLanes(places);
  return StatsOfTally(source_, plan_, ranges_->Update(FindRangeProgress(plan_, places.reaches)));
}

std::vector<InputStats> InputCounter::CountInMixedLanes(const LanePlaces& places) {
  const std::optional<std::vector<MixPosition>> lanes = LatestMixPositions(places);
  if (!lanes) return StatsOfTally(source_, plan_, nullptr);
  struct Sum {
    uint64_t samples = 0;
    uint64_t units = 0;
    LanePlaces parts;
    double samples_of_pass = 0;
    size_t parts_with_pass = 0;
  };
  std::vector<Sum> sums(inputs_.size());
  for (size_t i = 0; i < sums.size(); ++i) sums[i].parts = LanePlaces(plan_.inputs[i].lanes);
  for (size_t lane = 0; lane < lanes->size(); ++lane) {
    for (const MixPosition::Input& input : (*lanes)[lane].inputs) {
      const auto found = input_by_key_.find(input.key);
      if (found == input_by_key_.end()) continue;
      Sum& sum = sums[found->second];
      sum.samples += input.samples;
      sum.units += source_.mix().has_by() ? input.units : input.samples;
      if (const std::optional<double> samples = input.SamplesOfPass()) {
        sum.samples_of_pass += *samples;
        ++sum.parts_with_pass;
      }
      // An input's first part is in the lane that its key chooses.
      const size_t part = (lane + lanes->size() - input.key % lanes->size()) % lanes->size();
      if (part >= sum.parts.cursors.size()) continue;
      sum.parts.reaches[part] = {input.reach_pass, input.reach_count};
      sum.parts.cursors[part] = input.inner;
    }
  }
  std::vector<InputStats> stats;
  for (size_t i = 0; i < sums.size(); ++i) {
    const auto& [samples, units, parts, samples_of_pass, parts_with_pass] = sums[i];
    std::optional<double> passes = inputs_[i].CountPassesInLanes(samples, parts);
    // An input that is read in order shows its length once every lane has been through its share.
    if (!passes && plan_.inputs[i].split_length == 0 && parts_with_pass == parts.cursors.size() &&
        samples_of_pass > 0) {
      passes = static_cast<double>(samples) / samples_of_pass;
    }
    stats.push_back({InputName(source_.mix(), static_cast<int>(i)), samples, units, passes,
                     inputs_[i].CountInLanes(parts)});
  }
  return stats;
}

std::optional<double> InputCounter::CountPassesInLanes(uint64_t samples,
                                                       const LanePlaces& places) const {
  if (FollowsOrder(plan_)) {
    const std::optional<v1::Order> left = OrderLeftAt(plan_, places.reaches);
    return left ? PassesOfOrder(*left, *plan_.course->shape) : std::nullopt;
  }
  if (plan_.course && plan_.course->has_phases()) return std::nullopt;
  const bool gives_each_sample = std::ranges::all_of(
      plan_.lane_stages, &PlannedStage::Is<effect::OneToOne, effect::Shuffle, effect::Repeat>);
  if (plan_.split_length > 0) {
    if (gives_each_sample) return CountPasses(plan_, samples);
    return CountPasses(plan_, CountIndicesRead(plan_, FindRangeProgress(plan_, places.reaches)));
  }
  const auto& lengths = source_.split_lengths();
  const double length = std::accumulate(lengths.begin(), lengths.end(), 0.0);
  if (!gives_each_sample || length == 0) return std::nullopt;
  return static_cast<double>(samples) / length;
}

}  // namespace headrace
