// range: evenly spaced integers.
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

class RangeSource final : public IndexedSource {
 public:
  RangeSource(int64_t start, int64_t step) : start_(start), step_(step) {}

 private:
  StatusOr<Element> Load(const Sample& sample, const Context&) const override {
    return Element(static_cast<int64_t>(start_ + step_ * sample.origin.index));
  }

  uint64_t start_;  // Unsigned, so that the arithmetic wraps.
  uint64_t step_;
};

StatusOr<Source> BuildRange(SourceSetup& setup) {
  const v1::Source::Range& range = setup.source.range();
  return AsSource(std::make_shared<RangeSource>(range.start(), range.step()));
}

const bool kRangeRegistered = RegisterSource(v1::Source::kRange, {
                                                                     .name = "range",
                                                                     .access = Access::kRandom,
                                                                     .has_files = false,
                                                                     .identify = nullptr,
                                                                     .build = BuildRange,
                                                                 });

}  // namespace
}  // namespace headrace
