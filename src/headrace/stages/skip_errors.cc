// skip_errors: drops and counts the samples that have a fault. The reader applies `fraction_max` to
// the whole epoch. A lane applies it too, so that it stops early if nearly all of its data is bad.
#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

void CountSkip(const Sample& sample, size_t counter, Skips& skips) {
  Skips::Count& count = skips.counts[counter];
  ++count.seen;
  if (sample.fault.ok()) return;
  if (++count.skipped <= Flaws::kMessagesMax) skips.errors.push_back(Message(sample.fault));
  skips.last_fault = sample.fault;
}

// For keep_length=True: gives fewer samples than it is asked for.
class SkipByIndex final : public Indexed {
 public:
  SkipByIndex(IndexedPtr input, size_t counter) : input_(std::move(input)), counter_(counter) {}

  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const override {
    Context tolerant = context;
    tolerant.keeps_faults = true;
    HR_ASSIGN_OR_RETURN(Samples samples, input_->Get(std::move(places), tolerant));
    for (const Sample& sample : samples) CountSkip(sample, counter_, *context.skips);
    std::erase_if(samples, [](const Sample& sample) { return !sample.fault.ok(); });
    return samples;
  }

 private:
  IndexedPtr input_;
  size_t counter_;
};

class SkipCursor final : public StageCursor {
 public:
  SkipCursor(CursorPtr input, double fraction_max, size_t counter)
      : StageCursor(std::move(input)), fraction_max_(fraction_max), counter_(counter) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    Context tolerant = context;
    tolerant.keeps_faults = true;
    while (count > 0) {
      Samples samples;
      HR_RETURN_IF_ERROR(context.Check());
      HR_RETURN_IF_ERROR(input().Read(count, samples, tolerant));
      if (samples.empty()) break;
      for (Sample& sample : samples) {
        if (context.skips) HR_RETURN_IF_ERROR(Record(sample, *context.skips));
        if (!sample.fault.ok()) continue;
        out.push_back(std::move(sample));
        --count;
      }
    }
    return {};
  }

  Status Restore(PositionReader& position, const Context& context) override {
    Context tolerant = context;
    tolerant.keeps_faults = true;
    return input().Restore(position, tolerant);
  }

 private:
  Status Record(const Sample& sample, Skips& skips) const {
    CountSkip(sample, counter_, skips);
    if (sample.fault.ok()) return {};
    const Status status = CheckSkipped(skips.counts[counter_], fraction_max_, kSeenMin);
    return status.ok() ? status
                       : DataError(status.message(), "; the last: ", sample.fault.message());
  }

  double fraction_max_;
  size_t counter_;
};

StatusOr<CursorFactory> MakeSkipErrors(CursorFactory input, StageSetup& setup) {
  return WrapCursor<SkipCursor>(std::move(input), setup.stage.skip_errors().fraction_max(),
                                setup.skip_counter);
}

StatusOr<IndexedPtr> MakeSkipByIndex(IndexedPtr input, StageSetup& setup) {
  return std::make_shared<SkipByIndex>(std::move(input), setup.skip_counter);
}

Status CheckSkipErrors(const v1::Stage& stage) {
  return CheckFraction("max_fraction", stage.skip_errors().fraction_max());
}

Effect SkipErrorsEffect(const v1::Stage& stage) {
  return effect::Filter{stage.skip_errors().fraction_max(), stage.skip_errors().keeps_length()};
}

const bool kSkipErrorsRegistered = RegisterStage(
    v1::Stage::kSkipErrors,
    {
        .name = "skip_errors",
        .check = CheckSkipErrors,
        .effect = SkipErrorsEffect,
        .random_access = RandomAccess{.length = SameLength, .gather = MakeSkipByIndex},
        .cursor = MakeSkipErrors,
    });

}  // namespace
}  // namespace headrace
