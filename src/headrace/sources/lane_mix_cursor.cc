// One lane of a mix. Each sample is due at a random time within its own stretch of its input's
// amount: from k to k + 1 for sample k, or over its length with `by`. The earliest comes next. So
// the counts never stray from the proportions, and yet no pattern repeats that a later stage could
// lock on to.
#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>
#include <map>
#include <queue>

#include "headrace/pipeline/mix_position.h"
#include "headrace/pipeline/mix_schedule.h"
#include "headrace/pipeline/reach.h"
#include "headrace/sources/lane_mix.h"
#include "headrace/sources/mix_clock.h"
#include "headrace/sources/share_reader.h"

namespace headrace {
namespace {

constexpr uint64_t kLaneMixStage = UINT64_MAX - 1;
constexpr uint64_t kWaitingPeriod = uint64_t{1} << 31;
// With this much left in one lane, an input is not about to end in all.
constexpr double kFarFromEnd = 1.0 / 3;
// How far a later stage can be behind the mix, and still be told from which inputs it has had what.
constexpr size_t kRecentTurnsMax = 1024;

class LaneMixCursor final : public Cursor {
 public:
  LaneMixCursor(const LaneMix& mix, uint32_t lane, uint64_t pass)
      : mix_(mix), pass_(pass), key_(MixKey(pass, lane)), clock_(mix.starts, 0) {
    at_.pass = pass;
    at_.course = MixKey(mix.stops_at_first, mix.has_by, mix.rules.marks_ends);
    for (const double start : mix.starts) AddToCourse(start);
    for (uint32_t number = 0; number < mix.inputs.size(); ++number) {
      const LaneMix::Input& input = mix.inputs[number];
      const std::optional<uint32_t> part = mix.PartOf(input, lane);
      if (!part && input.is_marked_elsewhere) exhausted_.push_back(number);
      if (!part) continue;
      streams_.push_back({input, number, *part, input.weights, input.shares[*part],
                          input.is_drawn ? kEndless : 0, ShareReader(mix, number, *part, pass)});
      at_.inputs.push_back({.key = input.key, .reach_pass = pass});
      holds_partial_input_ |= input.is_drawn && !input.is_everywhere;
      at_.course = MixKey(at_.course, input.key, input.splits, input.never_ends);
      AddToCourse(input.shares[*part]);
      for (const double weight : input.weights) AddToCourse(weight);
    }
    exhausted_elsewhere_ = exhausted_;
  }

  Status Read(size_t count, Samples& out, const Context& context) override {
    const size_t goal = out.size() + count;
    for (const size_t start = out.size(); out.size() < goal;) {
      HR_RETURN_IF_ERROR(context.Check());
      const bool has_ended = at_.state == MixPosition::State::kEnded;
      if (!is_scheduled_ && !has_ended) ScheduleAll(context);
      if (has_ended || due_.empty()) {
        if (at_.replays.empty() || context.StopsAtChange(out.size() > start)) break;
        HR_RETURN_IF_ERROR(EndReplay(context));
        continue;
      }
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

  void FindReach(Reach& reach) const override {
    reach.pass = pass_;
    for (size_t i = 0; i < streams_.size(); ++i) {
      const Stream& stream = streams_[i];
      const MixPosition::Input& at = at_.inputs[i];
      reach.inputs.push_back({at.key, at.samples, stream.input.shares[stream.part], at.reach_pass,
                              at.reach_count, at.units});
    }
    const auto last = std::ranges::lower_bound(recent_, reach.count, {}, &Turn::number);
    reach.is_of_pack &= last != recent_.end() && last->number == reach.count;
    if (!reach.is_of_pack) {
      reach.count = at_.given;
      reach.tokens = 0;
      return;
    }
    reach.last_input = streams_[last->stream].input.key;
    for (auto turn = last + 1; turn != recent_.end(); ++turn) {
      --reach.inputs[turn->stream].samples;
      reach.inputs[turn->stream].units -= turn->units;
    }
  }

  void Save(Position& position) const override { at_.AppendTo(position); }

  Status Restore(PositionReader& position, const Context& context) override {
    HR_ASSIGN_OR_RETURN(MixPosition saved, MixPosition::Read(position));
    std::map<uint64_t, size_t> numbers;
    for (const MixPosition::Input& input : at_.inputs) numbers.emplace(input.key, numbers.size());
    std::vector<MixPosition::Input> inputs = std::move(at_.inputs);
    for (MixPosition::Input& input : saved.inputs) {
      const auto number = numbers.find(input.key);
      (number == numbers.end() ? inputs.emplace_back() : inputs[number->second]) = std::move(input);
    }
    if (saved.course == 0) saved.time = mix_.start_time;
    const bool is_same = std::exchange(saved.course, at_.course) == at_.course;
    at_ = std::move(saved);
    at_.pass = pass_;
    at_.inputs = std::move(inputs);
    if (!is_same && at_.replays.empty()) CountAfresh();
    return Resume(context);
  }

 private:
  // The lane's share of one input. It has the same number in `at_.inputs`, where dropped inputs
  // come last.
  struct Stream {
    const LaneMix::Input& input;
    uint32_t number = 0;  // Among the mix's inputs.
    uint32_t part = 0;
    // These three are the input's own, except in a replay.
    std::span<const double> weights;
    double share = 0;
    uint64_t until = 0;  // It is drawn up to this many samples.
    ShareReader reader;
    uint64_t turns = 0;  // That are planned and not yet taken.
    MixClock::Hint hint;
  };

  struct Due {
    auto operator<=>(const Due&) const = default;

    double time = 0;
    size_t stream = 0;
  };

  struct Turn {
    uint64_t number = 0;
    size_t stream = 0;
    uint64_t units = 0;
  };

  void CountAfresh() {
    at_.origin = at_.time;
    at_.state = MixPosition::State::kRunning;
    at_.waits_since = 0;
    for (MixPosition::Input& input : at_.inputs) {
      input.counted = 0;
      input.ended_at.reset();  // It may have more now.
    }
  }

  Status EndReplay(const Context& context) {
    at_.time = std::max(at_.time, at_.replays.front().next_time);
    at_.given += at_.replays.front().omitted;
    at_.replays.erase(at_.replays.begin());
    CountAfresh();
    Context restoring = context;
    restoring.skips = nullptr;
    restoring.flaws = nullptr;
    return Resume(restoring);
  }

  // Takes the weights of the first replay, or else the mix's own.
  Status ChooseWeights() {
    clock_ = MixClock(mix_.starts, at_.origin);
    for (Stream& stream : streams_) {
      stream.weights = stream.input.weights;
      stream.share = stream.input.shares[stream.part];
      stream.until = at_.replays.empty() && stream.input.is_drawn ? kEndless : 0;
    }
    if (at_.replays.empty() || at_.replays.front().inputs.empty()) return {};
    MixPosition::Replay& replay = at_.replays.front();
    const auto earlier = mix_.earlier.find(replay.phase);
    if (earlier == mix_.earlier.end()) return InvalidArgument("the position does not fit the mix");
    clock_ = MixClock(earlier->second.starts, at_.origin);
    at_.given += std::exchange(replay.omitted, 0);
    for (Stream& stream : streams_) {
      const auto owed =
          std::ranges::find(replay.inputs, stream.input.key, &MixPosition::Replay::Input::key);
      const auto weights = earlier->second.weights.find(stream.input.key);
      stream.weights = {};
      if (weights == earlier->second.weights.end()) continue;
      stream.weights = weights->second;
      if (owed == replay.inputs.end()) continue;
      stream.share = owed->share;
      stream.until = owed->until;
    }
    return {};
  }

  // Makes all else follow from the position.
  Status Resume(const Context& context) {
    HR_RETURN_IF_ERROR(ChooseWeights());
    is_scheduled_ = false;
    exhausted_ = exhausted_elsewhere_;
    last_end_.reset();
    std::multimap<double, size_t> ends;
    for (size_t i = 0; i < streams_.size(); ++i) {
      Stream& stream = streams_[i];
      if (const std::optional<double> time = at_.inputs[i].ended_at) {
        ends.emplace(*time, i);
      } else if (stream.until > 0 && !stream.reader.is_open() &&
                 at_.state != MixPosition::State::kEnded) {
        HR_RETURN_IF_ERROR(stream.reader.Restore(at_.inputs[i], context));
        HR_RETURN_IF_ERROR(stream.reader.SkipGiven(at_.inputs[i], context));
      }
    }
    for (const auto& [time, i] : ends) NoteEnd(streams_[i], time);
    return {};
  }

  void AddToCourse(double value) {
    at_.course = MixKey(at_.course, std::bit_cast<uint64_t>(value));
  }

  void ScheduleAll(const Context& context) {
    due_ = {};
    for (size_t i = 0; i < streams_.size(); ++i) {
      streams_[i].hint = {};
      if (!at_.inputs[i].ended_at) Schedule(i, context);
    }
    is_scheduled_ = true;
  }

  // With `by`, a sample that has not been read has no length yet. It is read when its stretch
  // begins.
  void Schedule(size_t i, const Context& context) {
    Stream& stream = streams_[i];
    const MixPosition::Input& at = at_.inputs[i];
    if (at.samples + stream.turns >= stream.until) return;
    uint64_t length = 1;
    if (mix_.has_by) length = at.used ? std::max<uint64_t>(1, stream.reader.LengthAt(*at.used)) : 0;
    Random random(MixKey(context.Key(key_, kLaneMixStage), at.key, at.samples + stream.turns));
    const double amount = static_cast<double>(at.counted + stream.turns) +
                          random.Uniform() * static_cast<double>(length);
    const double time = clock_.DueAt(amount, stream.weights, stream.share, stream.hint);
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
      MixPosition::Input& at = at_.inputs[due.stream];
      const uint64_t left = streams_[due.stream].turns--;
      if (at.ended_at || at_.state == MixPosition::State::kEnded) continue;
      if (!at.used) HR_RETURN_IF_ERROR(streams_[due.stream].reader.ReadChunk(at, left, context));
      if (at.used) {
        Give(due, out);
      } else {
        HR_RETURN_IF_ERROR(End(due, context));
      }
    }
    return {};
  }

  Status TakeByLength(Samples& out, const Context& context) {
    const Due due = Pop();
    MixPosition::Input& at = at_.inputs[due.stream];
    if (at.used) {
      Give(due, out);
    } else {
      HR_RETURN_IF_ERROR(
          streams_[due.stream].reader.ReadChunk(at, std::max<uint64_t>(1, at.chunk), context));
      if (!at.used) HR_RETURN_IF_ERROR(End(due, context));
    }
    if (!at.ended_at) Schedule(due.stream, context);
    return {};
  }

  void Give(const Due& due, Samples& out) {
    at_.time = std::max(at_.time, due.time);
    at_.since_end += last_end_ ? 1 : 0;
    const uint64_t units_before = at_.inputs[due.stream].units;
    out.push_back(streams_[due.stream].reader.Take(at_.inputs[due.stream]));
    out.back().origin.turn = ++at_.given;
    if (recent_.size() == kRecentTurnsMax) recent_.pop_front();
    recent_.push_back({at_.given, due.stream, at_.inputs[due.stream].units - units_before});
  }

  Status End(const Due& due, const Context& context) {
    Stream& stream = streams_[due.stream];
    HR_RETURN_IF_ERROR(stream.reader.End(at_.inputs[due.stream], context));
    at_.time = std::max(at_.time, due.time);
    at_.inputs[due.stream].ended_at = at_.time;
    at_.since_end = 0;
    NoteEnd(stream, at_.time);
    if (!mix_.stops_at_first || at_.state != MixPosition::State::kRunning) return {};
    at_.state = StateAfter(stream.input);
    if (at_.state == MixPosition::State::kWaiting) at_.waits_since = at_.time;
    return {};
  }

  void NoteEnd(const Stream& stream, double time) {
    if (mix_.rules.marks_ends) {
      if (!at_.replays.empty()) return;  // There may be more under the new course.
      exhausted_.insert(std::ranges::lower_bound(exhausted_, stream.number), stream.number);
      last_end_ = time;
    } else if (!mix_.stops_at_first && stream.input.is_everywhere && !stream.weights.empty() &&
               clock_.Remove(stream.weights, time)) {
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
      const LaneMarks marks = other.reader.Marks();  // What is unread is of its present pass.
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
  std::vector<uint32_t> exhausted_elsewhere_;
  std::deque<Turn> recent_;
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
