#include "headrace/service/reader/skip_counter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "headrace/pipeline/sample.h"

namespace headrace::service {
namespace {

// How many of one rank's `seen` samples may be bad. The epoch as a whole may be within the limit
// while this rank has drawn more than its share, so it gets four standard deviations of room. It
// never gets more than all ranks may have together.
double RankLimit(double seen, double fraction_max, uint32_t world_size) {
  const double mean = seen * fraction_max;
  return std::min(mean + 4 * std::sqrt(mean * (1 - fraction_max)) + 2, mean * world_size);
}

}  // namespace

void SkipCounter::Add(const v1::Skips& skips) {
  if (released_.contains(KeyOf(skips.lane()))) return;
  Epoch& epoch = epochs_[skips.lane().epoch()];
  std::vector<Skips::Count>& tallies = epoch.lanes[KeyOf(skips.lane())];
  tallies.resize(plan_.skip_rules.size());
  for (int i = 0; i < skips.stages_size() && std::cmp_less(i, tallies.size()); ++i) {
    const v1::Skips::Counts& tally = skips.stages(i);
    if (tally.seen() <= tallies[i].seen) continue;
    const Skips::Count before = std::exchange(tallies[i], {tally.seen(), tally.skipped()});
    AddToLanes(epoch, i, before, tallies[i]);
  }
  if (skips.ended()) epoch.ended.insert(KeyOf(skips.lane()));
  for (const std::string& error : skips.errors()) AddError(epoch, error);
}

Status SkipCounter::Add(uint64_t number, const Flaws& flaws) {
  if (flaws.empty()) return {};
  for (size_t i = 0; i < flaws.truncations.size() && truncated_ + i < Flaws::kMessagesMax; ++i) {
    notes_.push_back("truncated " + flaws.truncations[i]);
  }
  truncated_ += flaws.truncated;
  Epoch& epoch = epochs_[number];
  for (size_t i = 0; i < flaws.damage.size() && epoch.damaged + i < Flaws::kMessagesMax; ++i) {
    notes_.push_back("read a damaged file: " + flaws.damage[i]);
  }
  epoch.damaged += flaws.damaged;
  if (!plan_.indexed()) return {};
  epoch.taken.resize(plan_.skip_rules.size());
  for (size_t i = 0; i < std::min(epoch.taken.size(), flaws.skips.counts.size()); ++i) {
    epoch.taken[i].seen += flaws.skips.counts[i].seen;
    epoch.taken[i].skipped += flaws.skips.counts[i].skipped;
  }
  for (const std::string& error : flaws.skips.errors) AddError(epoch, error);
  return flaws.skips.errors.empty() ? Status() : Check(epoch, PlannedSamples());
}

void SkipCounter::AddStandIn(uint64_t number, uint64_t step) {
  if (std::exchange(epochs_[number].has_stand_in, true)) return;
  notes_.push_back(absl::StrCat(
      "all of this rank's samples in step ", step, " of epoch ", number,
      " were bad. To keep in step with the other ranks, it gets another batch in each such step, "
      "for which loader.num_valid is 0"));
}

void SkipCounter::AddError(Epoch& epoch, const std::string& error) {
  const bool is_new = std::ranges::count(epoch.errors, error) == 0;
  if (is_new && epoch.errors.size() < Flaws::kMessagesMax) epoch.errors.push_back(error);
}

// For an indexed plan: a rank's samples in a whole epoch, as if every batch were full.
uint64_t SkipCounter::PlannedSamples() const {
  if (plan_.length == kEndless) return kSeenMin;
  auto samples = static_cast<double>(DivideUp(plan_.length, world_size_));
  for (const PlannedStage& planned : plan_.indexed_stages) {
    if (const auto* batch = planned.As<effect::Batch>())
      samples *= static_cast<double>(batch->size);
  }
  return static_cast<uint64_t>(std::min(samples, static_cast<double>(kLengthMax)));
}

Status SkipCounter::Check(const Epoch& epoch, uint64_t seen_min) const {
  const bool sees_part = plan_.indexed() && world_size_ > 1;
  for (size_t stage = 0; stage < plan_.skip_rules.size(); ++stage) {
    const Skips::Count count = Sum(epoch, stage);
    const double fraction_max = plan_.skip_rules[stage].fraction_max;
    const Status status = CheckSkipped(count, fraction_max, seen_min);
    const auto seen = static_cast<double>(std::max(count.seen, seen_min));
    if (status.ok() || (sees_part && static_cast<double>(count.skipped) <=
                                         RankLimit(seen, fraction_max, world_size_))) {
      continue;
    }
    return DataError(status.message(), sees_part ? ", on this rank" : "",
                     epoch.errors.empty() ? "" : "; one of them: " + epoch.errors[0]);
  }
  return {};
}

void SkipCounter::Restart(const v1::Bookmark& start) {
  for (const auto& [number, epoch] : epochs_) {
    if (number >= start.epoch()) break;
    damaged_before_ += epoch.damaged;
    for (const Skips::Count& count : epoch.taken) skipped_before_ += count.skipped;
  }
  epochs_.clear();
  if (start.taken() > 0) epochs_[start.epoch()].is_resumed = true;
}

Status SkipCounter::Finish(uint64_t number) {
  Epoch& epoch = epochs_[number];
  Tell(epoch);
  // After a resume, lanes that had ended do not report. The rest are too few to check the limit.
  const bool is_whole = plan_.on_demand || epoch.ended.size() == plan_.lanes;
  // So are the batches after a resume, which were checked against the whole epoch as they came.
  if (is_whole && !(plan_.indexed() && epoch.is_resumed)) HR_RETURN_IF_ERROR(Check(epoch, 0));
  damaged_before_ += epoch.damaged;
  if (epoch.damaged > 0) {
    notes_.push_back(absl::StrCat("read ", epoch.damaged, " damaged files in epoch ", number,
                                  "; decode_image(strict=True) refuses such files"));
  }
  for (size_t stage = 0; stage < plan_.skip_rules.size(); ++stage) {
    const auto [seen, skipped] = Sum(epoch, stage);
    skipped_before_ += skipped;
    if (skipped == 0) continue;
    notes_.push_back(absl::StrCat("skipped ", skipped, " of ", seen, " samples in epoch ", number));
  }
  epochs_.erase(epochs_.begin(), epochs_.upper_bound(number));
  released_.clear();
  return {};
}

uint64_t SkipCounter::Skipped(std::optional<uint64_t> epoch) const {
  uint64_t skipped = skipped_before_;
  if (!epoch || !epochs_.contains(*epoch)) return skipped;
  for (size_t stage = 0; stage < plan_.skip_rules.size(); ++stage) {
    skipped += Sum(epochs_.at(*epoch), stage).skipped;
  }
  return skipped;
}

uint64_t SkipCounter::Damaged() const {
  uint64_t damaged = damaged_before_;
  for (const auto& [number, epoch] : epochs_) damaged += epoch.damaged;
  return damaged;
}

std::vector<std::string> SkipCounter::TakeNotes(std::optional<uint64_t> epoch) {
  if (epoch && epochs_.contains(*epoch)) Tell(epochs_.at(*epoch));
  return std::exchange(notes_, {});
}

void SkipCounter::AddToLanes(Epoch& epoch, size_t stage, Skips::Count before,
                             Skips::Count now) const {
  epoch.in_lanes.resize(plan_.skip_rules.size());
  Skips::Count& sum = epoch.in_lanes[stage];
  if (!plan_.skip_rules[stage].sees_all) {
    sum = {sum.seen + now.seen - before.seen, sum.skipped + now.skipped - before.skipped};
  } else if (now.seen > sum.seen) {
    sum = now;
  }
}

void SkipCounter::Forget(const std::vector<LaneKey>& lanes) {
  released_.insert(lanes.begin(), lanes.end());
  for (auto& [number, epoch] : epochs_) {
    for (const LaneKey& lane : lanes) epoch.lanes.erase(lane);
    epoch.in_lanes.clear();
    for (const auto& [lane, tallies] : epoch.lanes) {
      for (size_t stage = 0; stage < tallies.size(); ++stage)
        AddToLanes(epoch, stage, {}, tallies[stage]);
    }
  }
}

Skips::Count SkipCounter::Sum(const Epoch& epoch, size_t stage) const {
  const std::vector<Skips::Count>& counts = plan_.indexed() ? epoch.taken : epoch.in_lanes;
  return stage < counts.size() ? counts[stage] : Skips::Count();
}

void SkipCounter::Tell(Epoch& epoch) {
  for (; epoch.errors_told < epoch.errors.size(); ++epoch.errors_told) {
    notes_.push_back("skipped a sample: " + epoch.errors[epoch.errors_told]);
  }
}

}  // namespace headrace::service
