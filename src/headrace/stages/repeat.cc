#include "headrace/stages/repeat.h"

#include <algorithm>

#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

class RepeatCursor final : public Cursor {
 public:
  struct Limits {
    uint64_t passes_max;
    uint64_t empty_passes_max;  // In a row.
  };

  RepeatCursor(const CursorFactory& open, Limits limits, uint32_t lane, uint64_t pass)
      : open_(open), limits_(limits), lane_(lane), pass_(pass), input_(OpenPass()) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    return ReadInto(count, out, context);
  }
  bool HasRows() const override { return input_->HasRows(); }
  Status ReadRows(size_t count, RowRefs& out, const Context& context) override {
    return ReadInto(count, out, context);
  }

  template <typename Items>
  Status ReadInto(size_t count, Items& out, const Context& context) {
    const size_t goal = out.size() + count;
    while (out.size() < goal && passes_ < limits_.passes_max &&
           passes_ - last_nonempty_pass_ <= limits_.empty_passes_max) {
      HR_RETURN_IF_ERROR(context.Check());
      const size_t before = out.size();
      HR_RETURN_IF_ERROR(ReadFrom(*input_, goal - before, out, context));
      if (out.size() > before) last_nonempty_pass_ = passes_;
      // It stays in its last pass, to which a change of course may add.
      if (out.size() == goal || passes_ + 1 == limits_.passes_max) break;
      ++passes_;
      input_ = OpenPass();
    }
    return {};
  }

  // The period's upper half numbers the passes. A repeat within this one divides that number
  // further: pass 1 of an inner repeat(3), in pass 2 of the outer one, is number 7.
  void Mark(LaneMarks& marks) const override {
    const __uint128_t exact =
        __uint128_t{marks.period >> 32} * limits_.passes_max + last_nonempty_pass_;
    const auto number = static_cast<uint64_t>(std::min<__uint128_t>(exact, UINT32_MAX));
    marks.period = number << 32;
    input_->Mark(marks);
    marks.period = std::max(marks.period >> 32, number) << 32 | (marks.period & UINT32_MAX);
    marks.exhausted.clear();  // An input that has run out starts again in the next pass.
  }

  void FindReach(Reach& reach) const override { input_->FindReach(reach); }

  void Save(Position& position) const override {
    position.insert(position.end(), {passes_, last_nonempty_pass_});
    input_->Save(position);
  }

  Status Restore(PositionReader& position, const Context& context) override {
    passes_ = position.Next();
    last_nonempty_pass_ = position.Next();
    input_ = OpenPass();
    return input_->Restore(position, context);
  }

 private:
  CursorPtr OpenPass() const { return open_(lane_, InnerPass(pass_, passes_)); }

  const CursorFactory& open_;
  Limits limits_;
  uint32_t lane_;
  uint64_t pass_;
  uint64_t passes_ = 0;
  uint64_t last_nonempty_pass_ = 0;
  CursorPtr input_;
};

std::optional<uint64_t> PassesOf(const v1::Stage& stage) {
  return stage.repeat().has_count() ? std::optional(stage.repeat().count()) : std::nullopt;
}

StatusOr<uint64_t> RepeatedLength(const v1::Stage& stage, uint64_t length) {
  const std::optional<uint64_t> passes = PassesOf(stage);
  if (length == 0 || passes == 0) return 0;
  if (length == kEndless || !passes) return kEndless;
  if (*passes > kLengthMax / length) return InvalidArgument("repeat: more than 2**62 samples");
  return length * *passes;
}

Place FindRepeated(const PlannedStage& planned, Place place, uint64_t /*seed*/,
                   uint64_t /*epoch*/) {
  return {place.index % planned.input_length,
          InnerPass(place.pass, place.index / planned.input_length)};
}

StatusOr<CursorFactory> MakeRepeat(CursorFactory input, StageSetup& setup) {
  return RepeatLane(std::move(input), PassesOf(setup.stage), setup.lanes);
}

const bool kRepeatRegistered = RegisterStage(
    v1::Stage::kRepeat, {
                            .name = "repeat",
                            .check = NoCheck,
                            .effect = [](const v1::Stage& stage) -> Effect {
                              return effect::Repeat{PassesOf(stage).value_or(kEndless)};
                            },
                            .random_access = RandomAccess{RepeatedLength, FindRepeated},
                            .cursor = MakeRepeat,
                        });

}  // namespace

CursorFactory RepeatLane(CursorFactory input, std::optional<uint64_t> count, uint32_t lanes) {
  // If any split has a sample, a lane misses it this many times in a row with a chance of e^-32.
  const RepeatCursor::Limits limits{.passes_max = count.value_or(UINT64_MAX),
                                    .empty_passes_max = count ? UINT64_MAX : uint64_t{32} * lanes};
  return [input = std::move(input), limits](uint32_t lane, uint64_t pass) {
    return std::make_unique<RepeatCursor>(input, limits, lane, pass);
  };
}

}  // namespace headrace
