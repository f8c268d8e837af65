// One lane of a mix. Each sample is due at a random time within its own stretch of its input's
// amount: from k to k + 1 for sample k, or over its length with `by`. The earliest comes next. So
// the counts never stray from the proportions, and yet no pattern repeats that a later stage could
// lock on to.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <queue>

#include "headrace/pipeline/mix_position.h"
#include "headrace/pipeline/mix_schedule.h"
#include "headrace/sources/lane_mix.h"
#include "headrace/sources/mix_clock.h"
#include "headrace/tensor/length.h"

namespace headrace {
namespace {

constexpr uint64_t kLaneMixStage = UINT64_MAX - 1;
constexpr double kMixLengthMax = 0x1p48;
constexpr uint64_t kWaitingPeriod = uint64_t{1} << 31;
// With this much left in one lane, an input is not about to end in all.
constexpr double kFarFromEnd = 1.0 / 3;

class LaneMixCursor final : public Cursor {
 public:
  LaneMixCursor(const LaneMix& mix, uint32_t lane, uint64_t pass)
      : mix_(mix), pass_(pass), key_(MixKey(pass, lane)), clock_(mix.starts, 0) {
    at_.course = MixKey(mix.stops_at_first, mix.has_by, mix.rules.marks_ends);
    for (const double start : mix.starts) AddToCourse(start);
    for (uint32_t number = 0; number < mix.inputs.size(); ++number) {
      const LaneMix::Input& input = mix.inputs[number];
      const std::optional<uint32_t> part = mix.PartOf(input, lane);
      if (!part && input.is_marked_elsewhere) exhausted_.push_back(number);
      if (!part) continue;
      streams_.push_back({input, number, *part});
      at_.inputs.push_back({.key = input.key});
      holds_partial_input_ |= input.is_drawn && !input.is_everywhere;
      at_.course = MixKey(at_.course, input.key, input.splits, input.never_ends);
      AddToCourse(input.shares[*part]);
      for (const double weight : input.weights) AddToCourse(weight);
    }
  }

  Status Read(size_t count, Samples& out, const Context& context) override {
    const size_t goal = out.size() + count;
    while (out.size() < goal && at_.state != MixPosition::State::kEnded) {
      HR_RETURN_IF_ERROR(context.Check());
      if (!is_scheduled_) ScheduleAll(context);
      if (due_.empty()) break;
      HR_RETURN_IF_ERROR(mix_.has_by ? TakeByLength(out, context)
                                     : TakeTurns(goal - out.size(), out, context));
    }
    return {};
  }

  void Mark(LaneMarks& marks) const override {
    const Plan::Mix& rules = mix_.rules;
    if (rules.unit == 0) return;
    // A lane that has lost a share may be slow, but must not keep the merge waiting for that news.
    const double now = last_end_ && at_.since_end <= rules.mark_delay ? *last_end_ : at_.time;
    const auto time = static_cast<uint64_t>(std::clamp(now - at_.waits_since, 0.0, 0x1p63));
    marks.period = FoldPeriod(time / rules.unit / rules.units * rules.units);
    // With no output in period 0, the merge starts every lane, and so every input, before a step.
    if (mix_.has_partial_input) ++marks.period;
    if (at_.state == MixPosition::State::kWaiting) marks.period += kWaitingPeriod;
    marks.step = rules.units;
    marks.exhausted = exhausted_;
  }

  void Save(Position& position) const override { at_.AppendTo(position); }

  Status Restore(PositionReader& position, const Context& context) override {
    HR_ASSIGN_OR_RETURN(MixPosition saved, MixPosition::Read(position));
    const bool is_same = saved.course == at_.course;
    at_.time = saved.time;
    at_.since_end = saved.since_end;
    at_.origin = is_same ? saved.origin : saved.time;
    at_.state = is_same ? saved.state : MixPosition::State::kRunning;
    at_.waits_since = is_same ? saved.waits_since : 0;
    clock_ = MixClock(mix_.starts, at_.origin);
    std::map<uint64_t, MixPosition::Input*> by_key;
    for (MixPosition::Input& input : saved.inputs) by_key[input.key] = &input;
    std::multimap<double, size_t> ends;
    for (size_t i = 0; i < streams_.size(); ++i) {
      MixPosition::Input& input = at_.inputs[i];
      const auto found = by_key.find(input.key);
      if (found == by_key.end()) continue;
      input = std::move(*found->second);
      if (!is_same) {
        input.counted = 0;
        input.ended_at.reset();  // It may have more now.
      }
      if (input.ended_at) {
        ends.emplace(*input.ended_at, i);
      } else if (streams_[i].input.is_drawn && at_.state != MixPosition::State::kEnded) {
        HR_RETURN_IF_ERROR(RestoreInput(i, context));
      }
    }
    for (const auto& [time, i] : ends) NoteEnd(streams_[i], time);
    return {};
  }

 private:
  // The lane's share of one input. It has the same number in `at_.inputs`.
  struct Stream {
    const LaneMix::Input& input;
    uint32_t number = 0;  // Among the mix's inputs.
    uint32_t part = 0;
    CursorPtr cursor;               // Null until it is read, and once it has ended.
    Samples chunk;                  // What has been read, of which the position's `used` are gone.
    std::vector<uint64_t> lengths;  // Of those, with `by`.
    uint64_t next_chunk = 1;
    uint64_t turns = 0;  // That are planned and not yet taken.
    MixClock::Hint hint;
  };

  struct Due {
    auto operator<=>(const Due&) const = default;

    double time = 0;
    size_t stream = 0;
  };

  void AddToCourse(double value) {
    at_.course = MixKey(at_.course, std::bit_cast<uint64_t>(value));
  }

  // Inputs with equal stages must not draw equal numbers.
  static Context Inner(const Stream& stream, Context context) {
    context.seed = MixKey(context.seed, stream.input.key);
    return context;
  }

  void ScheduleAll(const Context& context) {
    due_ = {};
    for (size_t i = 0; i < streams_.size(); ++i) {
      streams_[i].hint = {};
      if (streams_[i].input.is_drawn && !at_.inputs[i].ended_at) Schedule(i, context);
    }
    is_scheduled_ = true;
  }

  // With `by`, a sample that has not been read has no length yet. It is read when its stretch
  // begins.
  void Schedule(size_t i, const Context& context) {
    Stream& stream = streams_[i];
    const MixPosition::Input& at = at_.inputs[i];
    uint64_t length = 1;
    if (mix_.has_by) length = at.used ? std::max<uint64_t>(1, stream.lengths[*at.used]) : 0;
    Random random(MixKey(context.Key(key_, kLaneMixStage), at.key, at.samples + stream.turns));
    const double amount = static_cast<double>(at.counted + stream.turns) +
                          random.Uniform() * static_cast<double>(length);
    const double time =
        clock_.DueAt(amount, stream.input.weights, stream.input.shares[stream.part], stream.hint);
    if (std::isfinite(time)) due_.push({time, i});
  }

  Due Pop() {
    const Due due = due_.top();
    due_.pop();
    return due;
  }

  // Each input is asked once for all its turns, so that its native stages run in parallel. They end
  // with the phase, since an input's end may put off the next one.
  Status TakeTurns(uint64_t count, Samples& out, const Context& context) {
    const double end = clock_.EndOfPhaseAt(due_.top().time);
    std::vector<Due> turns;
    while (turns.size() < std::min(count, kMixChunkMax) && !due_.empty() && due_.top().time < end) {
      const Due due = Pop();
      if (at_.inputs[due.stream].ended_at) continue;
      turns.push_back(due);
      ++streams_[due.stream].turns;
      Schedule(due.stream, context);
    }
    for (const Due& due : turns) {
      const MixPosition::Input& at = at_.inputs[due.stream];
      const uint64_t left = streams_[due.stream].turns--;
      if (at.ended_at || at_.state == MixPosition::State::kEnded) continue;
      if (!at.used) HR_RETURN_IF_ERROR(ReadChunk(due.stream, left, context));
      at.used ? Give(due, out) : End(due);
    }
    return {};
  }

  Status TakeByLength(Samples& out, const Context& context) {
    const Due due = Pop();
    const MixPosition::Input& at = at_.inputs[due.stream];
    if (at.used) {
      Give(due, out);
    } else {
      HR_RETURN_IF_ERROR(ReadChunk(due.stream, std::max<uint64_t>(1, at.chunk), context));
      if (!at.used) End(due);
    }
    if (!at.ended_at) Schedule(due.stream, context);
    return {};
  }

  // Afterwards the position has `used`, unless the share has ended.
  Status ReadChunk(size_t i, uint64_t count, const Context& context) {
    Stream& stream = streams_[i];
    MixPosition::Input& at = at_.inputs[i];
    if (!stream.cursor) stream.cursor = stream.input.open(stream.part, pass_);
    HR_RETURN_IF_ERROR(WithContext(stream.cursor->Read(count, stream.chunk, Inner(stream, context)),
                                   stream.input.label));
    if (stream.chunk.empty()) return {};
    at.chunk = count;
    at.used = at.digest = 0;
    for (Sample& sample : stream.chunk) {
      MarkNamedInput(sample, at.key, stream.number, mix_.inputs.size());
    }
    return mix_.has_by ? MeasureChunk(stream, context) : Status();
  }

  Status MeasureChunk(Stream& stream, const Context& context) const {
    uint64_t bytes = 1;
    stream.lengths.clear();
    for (Sample& sample : stream.chunk) {
      uint64_t& length = stream.lengths.emplace_back();
      HR_RETURN_IF_ERROR(Attempt(sample, context, [&]() -> Status {
        HR_ASSIGN_OR_RETURN(length, Measure(sample, context));
        return {};
      }));
      bytes += sample.value.ByteSize();
    }
    const uint64_t most =
        stream.input.reads_ahead ? std::min(kReadChunk, 2 * stream.chunk.size()) : 1;
    stream.next_chunk =
        std::clamp<uint64_t>(mix_.chunk_bytes * stream.chunk.size() / bytes, 1, most);
    return {};
  }

  StatusOr<uint64_t> Measure(Sample& sample, const Context& context) const {
    constexpr char kName[] = "mix(by=)";
    HR_RETURN_IF_ERROR(mix_.describer->Materialize(sample, kName, context.scratch));
    const StatusOr<Element*> field = FindField(sample.value, mix_.by);
    if (!field.ok()) return mix_.describer->Annotate(field.status(), kName, sample);
    const std::optional<SampleLength> length = LengthOf(**field);
    if (length && length->is_integer && length->value >= 0 && length->value <= kMixLengthMax) {
      return static_cast<uint64_t>(length->value);
    }
    return mix_.describer->Annotate(DataError((*field)->Describe(), " gives no length"), kName,
                                    sample);
  }

  void Give(const Due& due, Samples& out) {
    Stream& stream = streams_[due.stream];
    MixPosition::Input& at = at_.inputs[due.stream];
    const uint64_t used = at.used.value_or(0);
    const uint64_t length = mix_.has_by ? stream.lengths[used] : 0;
    at_.time = std::max(at_.time, due.time);
    at_.since_end += last_end_ ? 1 : 0;
    ++at.samples;
    at.units += length;
    at.counted +=
        std::max<uint64_t>(1, length);  // Or empty samples could hold up the rest for ever.
    at.digest = MixKey(at.digest, stream.chunk[used].key);
    at.used = used + 1;
    out.push_back(std::move(stream.chunk[used]));
    if (used + 1 < stream.chunk.size()) return;
    // A repeat has its pass in the period's upper half, and ranges of indices in the lower.
    const uint64_t period = MarksOf(stream).period;
    if (const uint64_t pass = (period >> 32) + (period & UINT32_MAX); pass > at.pass) {
      at.pass = pass;
      at.before_pass = at.samples - DivideUp(stream.chunk.size() + 1, 2);
    }
    CloseChunk(due.stream, mix_.has_by ? stream.next_chunk : 0);
  }

  void CloseChunk(size_t i, uint64_t next_chunk) {
    MixPosition::Input& at = at_.inputs[i];
    streams_[i].chunk.clear();
    at.chunk = next_chunk;
    at.used.reset();
    at.digest = 0;
    at.inner.clear();
    streams_[i].cursor->Save(at.inner);
  }

  Status RestoreInput(size_t i, const Context& context) {
    Stream& stream = streams_[i];
    MixPosition::Input& at = at_.inputs[i];
    if (at.inner.empty() && !at.used) return {};
    PositionReader inner(at.inner);
    stream.cursor = stream.input.open(stream.part, pass_);
    HR_RETURN_IF_ERROR(stream.cursor->Restore(inner, Inner(stream, context)));
    if (!at.used) return {};
    const uint64_t used = *std::exchange(at.used, std::nullopt);
    const uint64_t digest = at.digest;
    HR_RETURN_IF_ERROR(ReadChunk(i, at.chunk, context));
    if (stream.chunk.empty() && used == 0) return {};
    if (used >= stream.chunk.size() || Digest(std::span(stream.chunk).first(used)) != digest) {
      return DataError(
          "mix: an input gave other samples when it was read again; the data changed, ",
          "or a stage before mix() is not deterministic");
    }
    at.used = used;
    at.digest = digest;
    return {};
  }

  static LaneMarks MarksOf(const Stream& stream) {
    LaneMarks marks;
    if (stream.cursor) stream.cursor->Mark(marks);
    return marks;
  }

  void End(const Due& due) {
    Stream& stream = streams_[due.stream];
    CloseChunk(due.stream, 0);
    stream.cursor = nullptr;
    at_.time = std::max(at_.time, due.time);
    at_.inputs[due.stream].ended_at = at_.time;
    at_.since_end = 0;
    NoteEnd(stream, at_.time);
    if (!mix_.stops_at_first || at_.state != MixPosition::State::kRunning) return;
    at_.state = StateAfter(stream.input);
    if (at_.state == MixPosition::State::kWaiting) at_.waits_since = at_.time;
  }

  void NoteEnd(const Stream& stream, double time) {
    if (mix_.rules.marks_ends) {
      exhausted_.insert(std::ranges::lower_bound(exhausted_, stream.number), stream.number);
      last_end_ = time;
    } else if (!mix_.stops_at_first && stream.input.is_everywhere &&
               clock_.Remove(stream.input.weights, time)) {
      is_scheduled_ = false;
    }
  }

  // For a mix that stops with its first input, when the lane's share of one has ended. To end here
  // keeps the proportions exactly, and is right unless another input is the first to end overall.
  MixPosition::State StateAfter(const LaneMix::Input& ended) const {
    using enum MixPosition::State;
    if (ended.never_ends && mix_.lanes > 1) return kRunning;  // Only this share of it is empty.
    if (!mix_.rules.marks_ends) return kEnded;
    if (holds_partial_input_ || !ended.is_lasting) return kRunning;
    const bool is_close = std::ranges::any_of(streams_, [&](const Stream& other) {
      const LaneMix::Input& input = other.input;
      if (&input == &ended || !input.is_drawn || input.never_ends) return false;
      const LaneMarks marks = MarksOf(other);  // What is unread is of its present pass.
      return !(input.is_counted && ended.is_counted) &&
             (marks.unread < kFarFromEnd || marks.period > 0);
    });
    if (!is_close) return kEnded;
    // Waiting would have no end if some lanes never did.
    return mix_.has_partial_input ? kRunning : kWaiting;
  }

  const LaneMix& mix_;
  uint64_t pass_;
  uint64_t key_;
  std::vector<Stream> streams_;
  bool holds_partial_input_ = false;
  MixPosition at_;
  // The rest follows from the position.
  MixClock clock_;
  std::vector<uint32_t> exhausted_;
  std::optional<double> last_end_;  // Of those shares.
  std::priority_queue<Due, std::vector<Due>, std::greater<>> due_;
  bool is_scheduled_ = false;
};

}  // namespace

CursorPtr OpenLaneMix(const LaneMix& mix, uint32_t lane, uint64_t pass) {
  return std::make_unique<LaneMixCursor>(mix, lane, pass);
}

}  // namespace headrace
