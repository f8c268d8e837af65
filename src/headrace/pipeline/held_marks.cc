#include "headrace/pipeline/held_marks.h"

#include <algorithm>

namespace headrace {

LaneMarks HeldMarks::OfInput() const {
  LaneMarks marks;
  input_.Mark(marks);
  return marks;
}

void HeldMarks::Start() {
  start_ = OfInput();
  reads_ = {{0, start_.period, start_.unread}};
}

void HeldMarks::Add(uint64_t samples) {
  const LaneMarks marks = OfInput();
  reads_.push_back({this->samples() + samples, marks.period, marks.unread});
}

bool HeldMarks::HasNewEnd() const { return OfInput().exhausted.size() > start_.exhausted.size(); }

bool HeldMarks::HasNewPass() const {
  const LaneMarks marks = OfInput();
  return marks.indexed_pass > start_.indexed_pass || marks.period >> 32 > start_.period >> 32;
}

void HeldMarks::MarkAfter(uint64_t samples, LaneMarks& marks) const {
  const auto read = std::ranges::lower_bound(reads_, samples, {}, &Read::samples);
  // An outer repeat tells its pass through the marks, which moves all of the input's periods alike.
  input_.Mark(marks);
  marks.period += read->period - reads_.back().period;
  marks.exhausted = start_.exhausted;
  marks.unread = read->unread;
  if (read == reads_.begin() || read->period <= read[-1].period) return;
  const __uint128_t steps = (read->period - read[-1].period) / marks.step;
  marks.period -= marks.step * static_cast<uint64_t>(steps * (read->samples - samples) /
                                                     (read->samples - read[-1].samples));
}

}  // namespace headrace
