// What a change of course needs to know of a plan's lanes, and of their positions.
#pragma once

#include "headrace/pipeline/course_phases.h"
#include "headrace/pipeline/reach.h"
#include "headrace/proto/bookmark.pb.h"

namespace headrace {

// The parts of what Lane::Save gives, for a plan that CountsSourceSamples.
struct LanePosition {
  static LanePosition Read(const v1::Position& saved, uint64_t skip_rules);
  Position Words() const;

  uint64_t digest = 0;
  std::vector<uint64_t> skips;  // Two numbers for each rule.
  Reach reach;
  Position cursors;
};

// Whether the stage gives each sample as soon as it has read it, or drops it.
bool HoldsNothing(const PlannedStage& planned);
// Of the lanes' stages.
size_t CountRepeats(const Plan& plan);
// For example "shuffle()": a stage that needs every sample that it has read, when it is restored.
std::string StrictHolderOf(const Plan& plan);
// Fails, saying why, if the lanes' source cannot change. An input's mix may have `outer_repeats`.
Status CheckLanesCanChange(const Plan& plan, size_t outer_repeats);

// For a document whose input is dropped. If that comes back, pack goes on where it was.
void NoteBegunDocument(Reach& reach, v1::Course& course);

}  // namespace headrace
