// Ends the phase that the lanes of one source are in, and adds the phases that follow a change.
#pragma once

#include "headrace/pipeline/course_reading.h"

namespace headrace {

// Of one lane in one source.
struct LaneProgress {
  PhasePlace saved;   // From where it reads again.
  uint64_t pass = 0;  // These two are its reach.
  uint64_t count = 0;
  // Whether a pack has given a part of the last sample. ChangePhases leaves it set only if that
  // sample's input is dropped, and the sample is to come again.
  bool has_begun_last = false;
};

// The pipeline that a part changes to.
struct ChangedSource {
  const PlannedCourse& course;  // From PlainCourse.
  const Plan& plan;
  bool repeats = false;  // Whether its lanes make several passes.
  // A stage that cannot do without any of the samples that it holds, if there is one.
  std::string holder;
};

// `lanes` has an item for each lane of the part. Without `now`, the source has been dropped, and
// the part only notes what has been taken. A failure says why the change is not possible.
Status ChangePhases(v1::Course::Part& part, std::span<LaneProgress> lanes,
                    const ChangedSource* now);

// What is left of the order of a part whose lanes make one pass, when they have read so far.
StatusOr<v1::Order> OrderLeft(const v1::Course::Part& part, std::span<const LaneProgress> lanes);

Status DroppedWhileHeld(const std::string& input, const std::string& holder);

}  // namespace headrace
