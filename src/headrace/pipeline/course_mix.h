// A change of course for a mix that runs in lanes. Each input keeps its lanes and their positions.
#pragma once

#include "headrace/pipeline/course_lanes.h"

namespace headrace {

// Changes the course's root, and the lanes' positions. See ChangeCourse.
Status ChangeLaneMix(v1::Course& course, std::span<LanePosition> lanes, const Plan& plan,
                     const v1::Source& source);

}  // namespace headrace
