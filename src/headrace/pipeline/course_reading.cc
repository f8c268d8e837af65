#include "headrace/pipeline/course_reading.h"

#include <algorithm>

#include "headrace/pipeline/dealing.h"
#include "headrace/pipeline/reach.h"

namespace headrace {
namespace {

// The turn of a sample that stands for one of a dropped input. It has no value.
constexpr uint64_t kOmittedTurn = UINT64_MAX;

class OrderedSamples final : public Indexed {
 public:
  OrderedSamples(IndexedPtr input, std::shared_ptr<const OrderLookup> order, uint64_t start,
                 uint64_t length)
      : input_(std::move(input)), order_(std::move(order)), start_(start), length_(length) {}

  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const override {
    HR_ASSIGN_OR_RETURN(const std::vector<size_t> omitted, Find(places, context));
    HR_ASSIGN_OR_RETURN(Samples samples, input_->Get(std::move(places), context));
    for (const size_t row : omitted) {
      const auto place = samples.begin() + static_cast<ptrdiff_t>(std::min(row, samples.size()));
      samples.insert(place, Sample{.origin = {.turn = kOmittedTurn}});
    }
    return samples;
  }
  bool HasRows() const override { return input_->HasRows(); }
  StatusOr<RowRefs> GetRows(std::vector<Place> places, const Context& context) const override {
    HR_ASSIGN_OR_RETURN(const std::vector<size_t> omitted, Find(places, context));
    if (!omitted.empty()) return CourseMismatch();
    return input_->GetRows(std::move(places), context);
  }

 private:
  // Replaces the places with those in the input, and returns the numbers of those that have none.
  StatusOr<std::vector<size_t>> Find(std::vector<Place>& places, const Context& context) const {
    const bool is_stand_in = context.wants_stand_in && !context.flaws && length_ > 0;
    std::vector<size_t> omitted;
    std::vector<Place> found;
    for (size_t row = 0; row < places.size(); ++row) {
      Place place = places[row];
      if (is_stand_in && place.index < start_) place.index = start_ + place.index % length_;
      if (place.index < start_ || place.index - start_ >= length_) {
        return InvalidArgument("sample ", place.index, " is from before a change of course");
      }
      place.index -= start_;
      if (const std::optional<Place> inner = order_->Find(place, context.seed, context.epoch)) {
        found.push_back(*inner);
      } else {
        omitted.push_back(row);
      }
    }
    places = std::move(found);
    return omitted;
  }

  IndexedPtr input_;
  std::shared_ptr<const OrderLookup> order_;
  uint64_t start_;
  uint64_t length_;
};

// The splits from one on.
class LaterSplits final : public Splits {
 public:
  LaterSplits(std::shared_ptr<const Splits> all, uint64_t first)
      : all_(std::move(all)), first_(first) {}

  CursorPtr Open(uint64_t split, uint64_t pass) const override {
    return all_->Open(first_ + split, pass);
  }
  bool HasRows() const override { return all_->HasRows(); }

 private:
  std::shared_ptr<const Splits> all_;
  uint64_t first_;
};

struct LanePhase {
  bool Has(uint64_t pass) const { return pass >= first_pass && pass <= last_pass; }

  CursorFactory open;
  uint64_t id = 0;
  uint64_t first_pass = 0;
  uint64_t last_pass = kEndless;
  std::vector<uint64_t> ends;
};

// Counts a lane's samples, and goes from each of its phases to the next.
class PhaseCursor final : public Cursor {
 public:
  PhaseCursor(std::span<const LanePhase> phases, bool is_input, uint32_t lane, uint64_t pass)
      : phases_(phases), is_input_(is_input), lane_(lane), at_{.pass = pass} {
    Enter(FirstFrom(0));
  }

  Status Read(size_t count, Samples& out, const Context& context) override {
    return ReadInto(count, out, context);
  }
  bool HasRows() const override { return cursor_->HasRows(); }
  Status ReadRows(size_t count, RowRefs& out, const Context& context) override {
    return ReadInto(count, out, context);
  }

  // The periods of ranges begin anew with each phase. Lanes that still give samples of an earlier
  // one must not wait for the others to reach its numbers.
  void Mark(LaneMarks& marks) const override {
    if (is_input_ || !FirstFrom(at_.phase + 1)) cursor_->Mark(marks);
  }

  void FindReach(Reach& reach) const override {
    reach.pass = at_.pass;
    if (!reach.is_of_pack) reach.count = at_.count;
  }

  void Save(Position& position) const override {
    position.push_back(at_.phase);
    cursor_->Save(position);
    position.insert(position.end(), {at_.pass, at_.phase, at_.count});
  }

  Status Restore(PositionReader& position, const Context& context) override {
    if (const uint64_t id = position.Next(); id > at_.phase) {
      if (!FirstFrom(id)) return CourseMismatch();
      Enter(FirstFrom(id));
    }
    HR_RETURN_IF_ERROR(cursor_->Restore(position, context));
    position.Take(2);
    at_.count = position.Next();
    return {};
  }

 private:
  // Of this pass. Null if there is none.
  const LanePhase* FirstFrom(uint64_t id) const {
    const auto found = std::ranges::find_if(
        phases_, [&](const LanePhase& phase) { return phase.id >= id && phase.Has(at_.pass); });
    return found == phases_.end() ? nullptr : &*found;
  }

  // A pass without a phase is one that all lanes have left, so nothing is read of it.
  void Enter(const LanePhase* phase) {
    end_ = phase ? kEndless : 0;
    if (!phase) phase = &phases_.back();
    if (at_.pass == phase->last_pass && !phase->ends.empty()) end_ = phase->ends[lane_];
    at_.phase = phase->id;
    cursor_ = phase->open(lane_, at_.pass);
  }

  template <typename Items>
  Status ReadInto(size_t count, Items& out, const Context& context) {
    const size_t goal = out.size() + count;
    for (const size_t start = out.size(); out.size() < goal;) {
      const size_t before = out.size();
      const uint64_t asked = std::min<uint64_t>(goal - before, end_ - std::min(end_, at_.count));
      if (asked > 0) HR_RETURN_IF_ERROR(ReadFrom(*cursor_, asked, out, context));
      const bool has_ended = asked == 0 || out.size() < before + asked;
      size_t kept = before;
      for (size_t i = before; i < out.size(); ++i) {
        ++at_.count;
        if (out[i].origin.turn == kOmittedTurn) continue;
        out[i].origin.turn = at_.count;
        if (kept++ != i) out[kept - 1] = std::move(out[i]);
      }
      out.resize(kept);
      if (!has_ended) continue;
      const LanePhase* next = FirstFrom(at_.phase + 1);
      if (!next || context.StopsAtChange(out.size() > start)) break;
      Enter(next);
    }
    return {};
  }

  std::span<const LanePhase> phases_;
  bool is_input_;
  uint32_t lane_;
  PhasePlace at_;
  uint64_t end_ = kEndless;  // Of the phase, as a count.
  CursorPtr cursor_;
};

// The passes that are begun count as the end of the one before the next.
IndexPeriods PeriodsOf(const v1::Order& order, IndexPeriods periods) {
  if (periods.pass_length == kEndless || order.later().length() == 0) return periods;
  periods.pass_length = order.later().length();
  __uint128_t offset = __uint128_t{order.next_pass()} * periods.pass_length;
  for (const v1::Order::Pass& pass : order.begun())
    offset -= std::min<__uint128_t>(offset, pass.length());
  periods.offset = static_cast<uint64_t>(std::min<__uint128_t>(offset, kLengthMax));
  return periods;
}

// Deals the phase as if it were all that the plan has.
StatusOr<CursorFactory> DealPhase(const v1::Phase& phase, const Source& source,
                                  const v1::Source& description, Plan& plan) {
  const PlannedCourse& course = *plan.course;
  Source part;
  v1::Source lengths;
  if (course.shape) {
    HR_ASSIGN_OR_RETURN(auto order, OrderLookup::Make(phase.order(), *course.shape));
    plan.length = OrderLength(phase.order());
    plan.split_length = phase.split_length();
    plan.splits = DivideUp(plan.length, plan.split_length);
    part.splits = SplitByRange(
        std::make_shared<OrderedSamples>(source.indexed, std::move(order), 0, plan.length),
        plan.length, plan.split_length,
        PeriodsOf(phase.order(), plan.periods.value_or(IndexPeriods())));
  } else {
    const auto own = [&](const auto& all) {
      const std::span span(all.data(), all.size());
      return span.size() < phase.first_split() + phase.splits()
                 ? span.first(0)
                 : span.subspan(phase.first_split(), phase.splits());
    };
    plan.length = plan.splits = phase.splits();
    part.splits = std::make_shared<LaterSplits>(source.splits, phase.first_split());
    std::ranges::copy(own(source.split_sizes), std::back_inserter(part.split_sizes));
    for (uint64_t each : own(description.split_lengths())) lengths.add_split_lengths(each);
    lengths.set_length(plan.splits);
    if (course.has_split_lengths) plan.outputs = 0;
  }
  return DealSplits(part, lengths, plan).open;
}

}  // namespace

PhasePlace PhasePlace::AtEndOf(std::span<const uint64_t> position) {
  if (position.size() < kWords) return {};
  return {position.end()[-3], position.end()[-2], position.back()};
}

StatusOr<IndexedPtr> ReadInOrder(IndexedPtr samples, const PlannedCourse& course) {
  const v1::Order& order = course.part.phases(0).order();
  HR_ASSIGN_OR_RETURN(auto lookup, OrderLookup::Make(order, *course.shape));
  return std::make_shared<OrderedSamples>(std::move(samples), std::move(lookup),
                                          course.part.start(), OrderLength(order));
}

StatusOr<CursorFactory> ReadPhases(CursorFactory dealt, const Source& source,
                                   const v1::Source& description, const Plan& plan) {
  std::vector<LanePhase> phases;
  if (plan.course && plan.course->has_phases()) {
    Plan of_phase = plan;
    for (const v1::Phase& phase : plan.course->part.phases()) {
      HR_ASSIGN_OR_RETURN(CursorFactory open, DealPhase(phase, source, description, of_phase));
      phases.push_back({std::move(open),
                        phase.id(),
                        phase.first_pass(),
                        phase.last_pass(),
                        {phase.ends().begin(), phase.ends().end()}});
    }
  } else {
    phases.push_back({std::move(dealt)});
  }
  return [phases = std::move(phases), is_input = plan.is_input](uint32_t lane, uint64_t pass) {
    return std::make_unique<PhaseCursor>(phases, is_input, lane, pass);
  };
}

}  // namespace headrace
