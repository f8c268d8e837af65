#include "headrace/pipeline/cursors.h"

#include <algorithm>

namespace headrace {
namespace {

// What a window's sample takes beside its value. It is fixed, since it decides the order.
constexpr uint64_t kHeldSampleBytes = 256;

class TransformCursor final : public StageCursor {
 public:
  TransformCursor(CursorPtr input, const TransformPtr& transform)
      : StageCursor(std::move(input)), transform_(*transform) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    const size_t before = out.size();
    HR_RETURN_IF_ERROR(input().Read(count, out, context));
    return transform_.Apply(std::span(out).subspan(before), context);
  }

 private:
  const Transform& transform_;
};

class KeepIfCursor final : public StageCursor {
 public:
  KeepIfCursor(CursorPtr input, const SampleTest& test)
      : StageCursor(std::move(input)), test_(test) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    while (count > 0) {
      Samples samples;
      HR_RETURN_IF_ERROR(context.Check());
      HR_RETURN_IF_ERROR(input().Read(count, samples, context));
      if (samples.empty()) break;
      for (Sample& sample : samples) {
        HR_ASSIGN_OR_RETURN(const bool keep, test_(sample, context));
        if (!keep) continue;
        out.push_back(std::move(sample));
        --count;
      }
    }
    return {};
  }

 private:
  const SampleTest& test_;
};

class SliceCursor final : public StageCursor {
 public:
  SliceCursor(CursorPtr input, uint64_t skip, uint64_t take)
      : StageCursor(std::move(input)), skip_(skip), take_(take) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    return ReadInto(count, out, context);
  }
  bool HasRows() const override { return input().HasRows(); }
  Status ReadRows(size_t count, RowRefs& out, const Context& context) override {
    return ReadInto(count, out, context);
  }

  template <typename Items>
  Status ReadInto(size_t count, Items& out, const Context& context) {
    while (skipped_ < skip_) {
      Items passed;
      HR_RETURN_IF_ERROR(
          ReadFrom(input(), std::min(kReadChunk, skip_ - skipped_), passed, context));
      if (passed.empty()) return {};
      skipped_ += passed.size();
    }
    const size_t before = out.size();
    HR_RETURN_IF_ERROR(ReadFrom(input(), std::min<uint64_t>(count, take_ - taken_), out, context));
    taken_ += out.size() - before;
    return {};
  }

  void Save(Position& position) const override {
    position.insert(position.end(), {skipped_, taken_});
    input().Save(position);
  }

  Status Restore(PositionReader& position, const Context& context) override {
    skipped_ = position.Next();
    taken_ = std::min(position.Next(), take_);
    return input().Restore(position, context);
  }

 private:
  uint64_t skip_;
  uint64_t take_;
  uint64_t skipped_ = 0;
  uint64_t taken_ = 0;
};

class SelectCursor final : public StageCursor {
 public:
  // With a `step` of zero, the context's granted splits decide.
  SelectCursor(CursorPtr input, uint64_t first, uint64_t step)
      : StageCursor(std::move(input)), first_(first), step_(step) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    for (; count > 0; --count, ++taken_) {
      std::optional<uint64_t> wanted = first_ + taken_ * step_;
      if (step_ == 0) {
        HR_ASSIGN_OR_RETURN(wanted, context.granted->At(taken_, context.stop));
      }
      if (!wanted) return {};
      if (*wanted < seen_)
        return InvalidArgument("the numbers that a lane is granted must increase");
      Samples samples;
      while (seen_ <= *wanted) {
        const uint64_t asked = std::min(kReadChunk, *wanted - seen_ + 1);
        samples.clear();
        HR_RETURN_IF_ERROR(input().Read(asked, samples, context));
        seen_ += samples.size();
        if (samples.size() < asked) return {};
      }
      out.push_back(std::move(samples.back()));
    }
    return {};
  }

  void Save(Position& position) const override {
    position.insert(position.end(), {taken_, seen_});
    input().Save(position);
  }

  Status Restore(PositionReader& position, const Context& context) override {
    taken_ = position.Next();
    seen_ = position.Next();
    return input().Restore(position, context);
  }

 private:
  uint64_t first_;
  uint64_t step_;
  uint64_t taken_ = 0;
  uint64_t seen_ = 0;
};

}  // namespace

uint64_t Window::Room(uint64_t samples, uint64_t bytes) const {
  if (samples >= samples_max) return 0;
  // Going by the samples so far, no more than still fit.
  const auto fit = [samples](uint64_t used, uint64_t most) -> uint64_t {
    if (used >= most) return 0;
    return samples == 0 ? 1 : (most - used) / (used / samples + 1) + 1;
  };
  const uint64_t room = std::min({kReadChunk, fit(bytes, bytes_max), samples_max - samples});
  return budget == 0 ? room : std::min(room, fit(bytes + samples * kHeldSampleBytes, budget));
}

CursorFactory TransformLane(CursorFactory input, TransformPtr transform) {
  return WrapCursor<TransformCursor>(std::move(input), std::move(transform));
}

CursorFactory KeepIf(CursorFactory input, SampleTest test) {
  return WrapCursor<KeepIfCursor>(std::move(input), std::move(test));
}

CursorFactory SliceLane(CursorFactory input, uint64_t skip, uint64_t take) {
  return WrapCursor<SliceCursor>(std::move(input), skip, take);
}

CursorFactory SelectEvery(CursorFactory input, uint64_t first, uint64_t step) {
  return WrapCursor<SelectCursor>(std::move(input), first, step);
}

CursorFactory SelectInTurn(CursorFactory input, uint32_t lanes) {
  return [input = std::move(input), lanes](uint32_t lane, uint64_t pass) {
    return std::make_unique<SelectCursor>(input(lane, pass), (lane + pass % lanes) % lanes, lanes);
  };
}

CursorFactory SelectGranted(CursorFactory input) { return SelectEvery(std::move(input), 0, 0); }

}  // namespace headrace
