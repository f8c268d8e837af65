#include "headrace/pipeline/course_change.h"

#include <algorithm>

#include "headrace/pipeline/course_mix.h"
#include "headrace/pipeline/mix_position.h"
#include "headrace/pipeline/value_digest.h"

namespace headrace {
namespace {

Status ChangeIndexed(v1::Course::Part& part, const v1::Bookmark& bookmark, const Plan& plan,
                     const PlannedCourse& now) {
  if (part.phases_size() != 1 || !now.shape) return CourseMismatch();
  v1::Order& order = *part.mutable_phases(0)->mutable_order();
  const uint64_t samples = SamplesTaken(bookmark.taken(), plan, now.order_place);
  HR_ASSIGN_OR_RETURN(order, RestOf(order, TakenOfOrder(samples, part), &*now.shape));
  part.mutable_phases(0)->set_id(1);
  part.set_start(samples);
  part.set_digest(now.part.digest());
  return {};
}

Status ChangeLanes(v1::Course& course, std::span<LanePosition> positions, const Plan& plan,
                   const PlannedCourse& now) {
  HR_RETURN_IF_ERROR(CheckLanesCanChange(plan, 0));
  std::vector<LaneProgress> lanes;
  for (const LanePosition& position : positions) {
    const Reach& reach = position.reach;
    lanes.push_back(
        {PhasePlace::AtEndOf(position.cursors), reach.pass, reach.count, reach.tokens > 0});
  }
  const ChangedSource source{now, plan, CountRepeats(plan) > 0, StrictHolderOf(plan)};
  HR_RETURN_IF_ERROR(ChangePhases(*course.mutable_root(), lanes, &source));
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    if (lanes[lane].has_begun_last) NoteBegunDocument(positions[lane].reach, course);
  }
  return {};
}

// A lane's last packed row is short. If a later stage reads it again, no more tokens may follow.
Status CheckNoLastRowIsHeld(const LanePosition& lane, const Plan& plan, const v1::Source& source) {
  const PlannedStages& stages = plan.lane_stages;
  const auto first = std::ranges::find_if_not(stages, HoldsNothing);
  const auto* join = first == stages.end() ? nullptr : first->As<effect::Join>();
  if (!join || !join->finds_its_place || !FollowsSource(plan, first - stages.begin()) ||
      lane.reach.is_of_pack)
    return {};
  uint64_t saved = PhasePlace::AtEndOf(lane.cursors).count;
  if (RunsInLanes(plan, source)) {
    HR_ASSIGN_OR_RETURN(const MixPosition mix, MixPosition::FromLane(lane.cursors));
    saved = mix.given;
  }
  const std::string holder = StrictHolderOf(plan);
  if (holder.empty() || saved == lane.reach.count) return {};
  return InvalidArgument(holder, " holds the last packed row of a lane; a later state will do");
}

// Lanes that had ended go on too, since there may be more for them now.
Status ChangeInLanes(v1::Course& course, v1::Bookmark& bookmark, const Plan& plan,
                     const v1::Source& source, const PlannedCourse& now) {
  if (std::cmp_not_equal(bookmark.lanes_size(), plan.lanes)) return CourseMismatch();
  std::vector<LanePosition> positions;
  for (const v1::Bookmark::Lane& lane : bookmark.lanes()) {
    positions.push_back(LanePosition::Read(lane.position(), course.root().skip_rules()));
    HR_RETURN_IF_ERROR(CheckNoLastRowIsHeld(positions.back(), plan, source));
  }
  HR_RETURN_IF_ERROR(RunsInLanes(plan, source) ? ChangeLaneMix(course, positions, plan, source)
                                               : ChangeLanes(course, positions, plan, now));
  for (size_t number = 0; v1::Bookmark::Lane& lane : *bookmark.mutable_lanes()) {
    const Position words = positions[number++].Words();
    lane.mutable_position()->mutable_words()->Assign(words.begin(), words.end());
    lane.clear_ended();
    lane.clear_exhausted();
  }
  return {};
}

}  // namespace

StatusOr<ChangedCourse> ChangeCourse(const std::string& course, v1::Bookmark bookmark,
                                     const Plan& plan, const v1::Source& source) {
  v1::Course changed;
  if (!changed.ParseFromString(course)) return CourseMismatch();
  changed.set_changes(changed.changes() + 1);
  changed.set_places(Fold(changed.places(), bookmark.SerializeAsString()));
  bookmark.clear_period();
  if (changed.has_root()) {
    Plan extracted = plan;
    const PlannedCourse now = PlainCourse(extracted, source);
    if (changed.root().kind() != now.part.kind()) {
      return InvalidArgument("its mix would go from indexed to running in lanes, or back");
    }
    if (changed.root().digest() != now.part.digest()) {
      HR_RETURN_IF_ERROR(plan.indexed()
                             ? ChangeIndexed(*changed.mutable_root(), bookmark, extracted, now)
                             : ChangeInLanes(changed, bookmark, plan, source, now));
    }
  }
  return ChangedCourse{changed.SerializeAsString(), std::move(bookmark)};
}

}  // namespace headrace
