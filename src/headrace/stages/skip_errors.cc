// skip_errors: drops and counts the samples that have a fault. The reader applies `fraction_max` to
// the whole epoch. A lane applies it too, so that it stops early if nearly all of its data is bad.
#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

// A few bad samples at a lane's start say little about the rest.
constexpr uint64_t kSeenMin = 10'000;
constexpr uint64_t kErrorsLoggedMax = 10;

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
    Skips::Count& count = skips.counts[counter_];
    ++count.seen;
    if (sample.fault.ok()) return {};
    if (++count.skipped <= kErrorsLoggedMax) skips.errors.push_back(Message(sample.fault));
    const Status status = CheckSkipped(count, fraction_max_, kSeenMin);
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

const bool kSkipErrorsRegistered = RegisterStage(
    v1::Stage::kSkipErrors, {
                                .name = "skip_errors",
                                .check =
                                    [](const v1::Stage& stage) {
                                      return CheckFraction("max_fraction",
                                                           stage.skip_errors().fraction_max());
                                    },
                                .effect = [](const v1::Stage& stage) -> Effect {
                                  return effect::Filter{stage.skip_errors().fraction_max()};
                                },
                                .random_access = std::nullopt,
                                .cursor = MakeSkipErrors,
                            });

}  // namespace
}  // namespace headrace
