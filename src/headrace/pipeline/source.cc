#include "headrace/pipeline/source.h"

#include <algorithm>
#include <bit>

#include "headrace/io/url.h"
#include "headrace/pipeline/effect.h"
#include "headrace/pipeline/stage_times.h"

namespace headrace {
namespace {

class RangeSplits final : public Splits {
 public:
  RangeSplits(std::shared_ptr<const Indexed> indexed, uint64_t length, uint64_t split_length,
              IndexPeriods periods)
      : indexed_(std::move(indexed)),
        length_(length),
        split_length_(split_length),
        periods_(periods) {}

  CursorPtr Open(uint64_t split, uint64_t pass) const override {
    const uint64_t first = split * split_length_;
    const uint64_t end = first + std::min(split_length_, length_ - first);
    return std::make_unique<Reader>(*indexed_, periods_, Place{first, pass}, end);
  }

 private:
  class Reader final : public Cursor {
   public:
    Reader(const Indexed& indexed, const IndexPeriods& periods, Place first, uint64_t end)
        : indexed_(indexed), periods_(periods), first_(first.index), next_(first), end_(end) {}

    Status Read(size_t count, Samples& out, const Context& context) override {
      std::vector<Place> places;
      for (; places.size() < count && next_.index < end_; ++next_.index) places.push_back(next_);
      HR_ASSIGN_OR_RETURN(Samples samples, indexed_.Get(std::move(places), context));
      std::ranges::move(samples, std::back_inserter(out));
      return {};
    }
    void Mark(LaneMarks& marks) const override {
      const uint64_t last = std::max(next_.index, first_ + 1) - 1;
      marks.period = periods_.Of(last);
      marks.indexed_pass = (last + periods_.offset) / periods_.pass_length;
      marks.step = periods_.units;
      marks.unread = static_cast<double>(end_ - next_.index) / static_cast<double>(end_ - first_);
    }
    void Save(Position& position) const override { position.push_back(next_.index - first_); }
    Status Restore(PositionReader& position, const Context&) override {
      next_.index += std::min(position.Next(), end_ - first_);
      return {};
    }

   private:
    const Indexed& indexed_;
    const IndexPeriods& periods_;
    uint64_t first_;
    Place next_;
    uint64_t end_;
  };

  std::shared_ptr<const Indexed> indexed_;
  uint64_t length_;
  uint64_t split_length_;
  IndexPeriods periods_;
};

}  // namespace

std::string Describer::Describe(const Sample& sample) const {
  return (sample.is_batch ? "the batch that starts with " : "") + DescribeOrigin(sample.origin);
}

Status Describer::Annotate(const Status& status, const std::string& stage,
                           const Sample& sample) const {
  return WithContext(status, stage + " failed on " + Describe(sample));
}

Status Describer::Materialize(Sample& sample, const char* stage, Allocator& allocator,
                              bool borrow) const {
  const Status status = sample.value.Materialize(allocator, borrow);
  return status.ok() ? status : Annotate(status, stage, sample);
}

std::string Labelled(const char* noun, uint64_t index, const std::string& label) {
  return label.empty() ? absl::StrCat(noun, " ", index)
                       : absl::StrCat(noun, " ", index, " (", label, ")");
}

std::string IndexedSource::DescribeOrigin(const Origin& origin) const {
  return Labelled("sample", origin.index, RedactUrl(Label(origin.index)));
}

StatusOr<Samples> IndexedSource::Get(std::vector<Place> places, const Context& context) const {
  Samples samples(places.size());
  for (size_t i = 0; i < places.size(); ++i) {
    samples[i].key = MixKey(places[i].pass, places[i].index);
    samples[i].identity = samples[i].origin.index = places[i].index;
  }
  HR_RETURN_IF_ERROR(Gather(samples, context));
  const auto load = [&](size_t i) -> Status {
    HR_RETURN_IF_ERROR(Enter(context, "the source", samples[i]));
    return Attempt(samples[i], context, [&]() -> Status {
      HR_ASSIGN_OR_RETURN(samples[i].value, Load(samples[i], context));
      return {};
    });
  };
  if (LoadsInParallel()) {
    HR_RETURN_IF_ERROR(Stopwatch::ParallelFor(context.threads, places.size(), load));
  } else {
    for (size_t i = 0; i < places.size(); ++i) {
      HR_RETURN_IF_ERROR(CheckRoom(samples, i));
      HR_RETURN_IF_ERROR(load(i));
    }
  }
  return samples;
}

uint64_t IndexPeriods::Of(uint64_t index) const {
  index += offset;
  return FoldPeriod(index / pass_length * DivideUp(pass_length, unit) +
                    index % pass_length / unit / units * units);
}

uint64_t FoldPeriod(uint64_t count) {
  constexpr int kExactBits = 30;
  constexpr int kFractionBits = 24;
  const int doublings = static_cast<int>(std::bit_width(count)) - 1 - kExactBits;
  if (doublings < 0) return count;
  const uint64_t leading = count >> (doublings + kExactBits - kFractionBits);
  return (uint64_t{1} << kExactBits) + (static_cast<uint64_t>(doublings) << kFractionBits) +
         leading % (uint64_t{1} << kFractionBits);
}

std::shared_ptr<const Splits> SplitByRange(std::shared_ptr<const Indexed> indexed, uint64_t length,
                                           uint64_t split_length, IndexPeriods periods) {
  return std::make_shared<RangeSplits>(std::move(indexed), length, split_length, periods);
}

}  // namespace headrace
