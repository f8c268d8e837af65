// A job's course: which samples it has yet to give, after its pipeline has changed within an epoch.
// docs/internals/pipelines.md explains it.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "headrace/pipeline/order.h"

namespace headrace {

// What Plan::course adds to a plan.
struct PlannedCourse {
  bool has_phases() const { return !part.phases().empty(); }

  uint64_t changes = 0;             // Of the whole job.
  v1::Course::Part part;            // Without phases if the source has not changed.
  std::optional<OrderShape> shape;  // Set if the source has random access.
  size_t order_place = 0;           // How many of the indexed stages come before the order.
  bool has_split_lengths = false;   // See SplitAssignment::lengths.
  std::map<uint64_t, uint64_t> begun_documents;  // Their tokens, by their keys.
};

inline uint64_t CountChanges(const std::shared_ptr<const PlannedCourse>& course) {
  return course ? course->changes : 0;
}

// Whether the plan's lanes count their source's samples, which a change of course needs.
bool CountsSourceSamples(const Plan& plan, const v1::Source& source);

// Whether the source is a mix that runs in lanes.
bool RunsInLanes(const Plan& plan, const v1::Source& source);
// Whether the lanes' stage with this number gets the source's samples as they are read, in one
// pass.
bool FollowsSource(const Plan& plan, size_t stage);

// The course of a pipeline that has not changed. `plan` is of it, has no course, and gives up its
// order: see ExtractOrder.
PlannedCourse PlainCourse(Plan& plan, const v1::Source& source);

// For an indexed plan: how many samples at the order's place Bookmark.taken stands for,
uint64_t SamplesTaken(uint64_t taken, const Plan& plan, size_t order_place);
// and which of the order's indices so many are.
IndexSet TakenOfOrder(uint64_t samples, const v1::Course::Part& part);

// Makes `plan`, which is of `source`, follow a Course message.
Status FollowCourse(Plan& plan, const v1::Source& source, const std::string& course);

// The job's Course message: the division's, or else that of the pipeline as it is.
std::string CourseOf(Plan plan, const v1::Source& source, const v1::Division& division);

}  // namespace headrace
