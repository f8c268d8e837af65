#include "headrace/pipeline/held_marks.h"

#include <algorithm>

namespace headrace {

LaneMarks HeldMarks::OfInput() const {
  LaneMarks marks;
  input_.Mark(marks);
  return marks;
}

void HeldMarks::Start() {
  LaneMarks marks = OfInput();
  reads_ = {{0, marks.period, marks.unread}};
  exhausted_ = std::move(marks.exhausted);
}

void HeldMarks::Add(uint64_t samples) {
  const LaneMarks marks = OfInput();
  reads_.push_back({this->samples() + samples, marks.period, marks.unread});
}

bool HeldMarks::HasNewEnd() const { return OfInput().exhausted.size() > exhausted_.size(); }

void HeldMarks::MarkAfter(uint64_t samples, LaneMarks& marks) const {
  const auto read = std::ranges::lower_bound(reads_, samples, {}, &Read::samples);
  // An outer repeat tells its pass through the marks, which moves all of the input's periods alike.
  input_.Mark(marks);
  marks.period += read->period - reads_.back().period;
  marks.exhausted = exhausted_;
  marks.unread = read->unread;
  if (read == reads_.begin() || read->period <= read[-1].period) return;
  const __uint128_t steps = (read->period - read[-1].period) / marks.step;
  marks.period -= marks.step * static_cast<uint64_t>(steps * (read->samples - samples) /
                                                     (read->samples - read[-1].samples));
}

}  // namespace headrace
