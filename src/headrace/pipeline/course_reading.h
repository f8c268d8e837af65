// Reads a source as its course says.
#pragma once

#include "headrace/pipeline/course.h"

namespace headrace {

// Where a lane is in its phases. Its source's position ends with these numbers.
struct PhasePlace {
  static constexpr size_t kWords = 3;

  auto operator<=>(const PhasePlace&) const = default;

  // From a position that ends with one. An empty one gives the start.
  static PhasePlace AtEndOf(std::span<const uint64_t> position);

  uint64_t pass = 0;
  uint64_t phase = 0;
  uint64_t count = 0;
};

// For an indexed plan with a course: the samples of its order. `samples` is what ExtractOrder has
// left of the pipeline.
StatusOr<IndexedPtr> ReadInOrder(IndexedPtr samples, const PlannedCourse& course);

// The first stage of the lanes of a plan that CountsSourceSamples, unless its source is a mix that
// runs in lanes. `dealt` is from DealSplits, and is what they read unless the plan has phases.
// `source.indexed` has the plan's indexed stages.
StatusOr<CursorFactory> ReadPhases(CursorFactory dealt, const Source& source,
                                   const v1::Source& description, const Plan& plan);

}  // namespace headrace
