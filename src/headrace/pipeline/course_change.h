// Works out how a job goes on from a bookmark after its pipeline has changed. It reads no data.
#pragma once

#include <string>

#include "headrace/pipeline/plan.h"
#include "headrace/proto/bookmark.pb.h"

namespace headrace {

struct ChangedCourse {
  std::string course;  // For the changed job's Division.
  v1::Bookmark bookmark;
};

// `course` and `bookmark` are of the job as it was. `plan` is of the changed `source`, with the
// same lanes and no course. The caller has made sure that the sources have only gained samples at
// their ends, and that stages have kept their ids. A failure says why the change is not possible.
StatusOr<ChangedCourse> ChangeCourse(const std::string& course, v1::Bookmark bookmark,
                                     const Plan& plan, const v1::Source& source);

}  // namespace headrace
