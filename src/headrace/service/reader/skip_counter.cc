#include "headrace/service/reader/skip_counter.h"

#include <algorithm>
#include <utility>

#include "headrace/pipeline/sample.h"

namespace headrace::service {
namespace {

constexpr size_t kErrorsMax = 10;  // For the log, in each epoch.

}  // namespace

void SkipCounter::Add(const v1::Skips& skips) {
  Epoch& epoch = epochs_[skips.lane().epoch()];
  std::vector<Skips::Count>& tallies = epoch.lanes[KeyOf(skips.lane())];
  tallies.resize(plan_.skip_rules.size());
  for (int i = 0; i < skips.stages_size() && std::cmp_less(i, tallies.size()); ++i) {
    const v1::Skips::Counts& tally = skips.stages(i);
    if (tally.seen() > tallies[i].seen) tallies[i] = {tally.seen(), tally.skipped()};
  }
  if (skips.ended()) epoch.ended.insert(KeyOf(skips.lane()));
  for (const std::string& error : skips.errors()) {
    const bool is_new = std::ranges::count(epoch.errors, error) == 0;
    if (is_new && epoch.errors.size() < kErrorsMax) epoch.errors.push_back(error);
  }
}

Status SkipCounter::Finish(uint64_t number) {
  Epoch& epoch = epochs_[number];
  Tell(epoch);
  // After a resume, lanes that had ended do not report. The rest are too few to check the limit.
  const bool is_whole = plan_.on_demand || epoch.ended.size() == plan_.lanes;
  for (size_t stage = 0; is_whole && stage < plan_.skip_rules.size(); ++stage) {
    const Status status = CheckSkipped(Sum(epoch, stage), plan_.skip_rules[stage].fraction_max);
    if (status.ok()) continue;
    return DataError(status.message(), epoch.errors.empty() ? "" : "; one of them: ",
                     epoch.errors.empty() ? "" : epoch.errors[0]);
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

std::vector<std::string> SkipCounter::TakeNotes(std::optional<uint64_t> epoch) {
  if (epoch && epochs_.contains(*epoch)) Tell(epochs_.at(*epoch));
  return std::exchange(notes_, {});
}

Skips::Count SkipCounter::Sum(const Epoch& epoch, size_t stage) const {
  Skips::Count sum;
  for (const auto& [lane, tallies] : epoch.lanes) {
    if (released_.contains(lane)) continue;
    const Skips::Count& tally = tallies[stage];
    if (!plan_.skip_rules[stage].sees_all) {
      sum = {sum.seen + tally.seen, sum.skipped + tally.skipped};
    } else if (tally.seen > sum.seen) {
      sum = tally;
    }
  }
  return sum;
}

void SkipCounter::Tell(Epoch& epoch) {
  for (; epoch.errors_told < epoch.errors.size(); ++epoch.errors_told) {
    notes_.push_back("skipped a sample: " + epoch.errors[epoch.errors_told]);
  }
}

}  // namespace headrace::service
