#include "headrace/service/reader/lane_bookmark.h"

#include "headrace/service/packet.h"

namespace headrace::service {

LaneLog LogAt(const v1::Bookmark::Lane& saved) {
  return LaneLog(saved.index(), BatchRecord::Pack(ToPosition(saved.position())),
                 BatchRecord::Pack({saved.exhausted().begin(), saved.exhausted().end()}));
}

LaneBookmark::LaneBookmark(const v1::Bookmark& start, uint32_t lanes)
    : next_lane_(start.next_lane()),
      turns_(start.turns()),
      period_(start.period()),
      variant_(start.variant()) {
  for (const v1::Bookmark::Lane& saved : start.lanes()) {
    lanes_.push_back(
        {saved.index(), saved.ended(), std::string(LogAt(saved).RecordBefore(saved.index()))});
  }
  lanes_.resize(lanes);
}

void LaneBookmark::Apply(const BookmarkDelta& delta) {
  std::string_view records = delta.records;
  for (const BookmarkDelta::Move& move : delta.moves) {
    const std::string_view record = LaneLog::TakeRecord(records);
    Lane& lane = lanes_[move.lane];
    lane.index = move.index;
    lane.ended = move.ended;
    lane.record = record;  // Also if it has ended: for stats(), and for a change of course.
  }
  next_lane_ = delta.next_lane;
  turns_ = delta.turns;
  period_ = delta.period;
}

void LaneBookmark::Save(v1::Bookmark& bookmark) const {
  for (const Lane& lane : lanes_) {
    v1::Bookmark::Lane& saved = *bookmark.add_lanes();
    const BatchRecord record(lane.record);
    if (lane.index == 0 && !lane.ended && record.position.empty()) continue;
    saved.set_index(lane.index);
    SetPosition(*saved.mutable_position(), BatchRecord::Unpack(record.position));
    saved.set_ended(lane.ended);
    for (uint64_t input : BatchRecord::Unpack(record.exhausted)) saved.add_exhausted(input);
  }
  bookmark.set_next_lane(next_lane_);
  bookmark.set_turns(turns_);
  bookmark.set_period(period_);
  bookmark.set_variant(variant_);
}

}  // namespace headrace::service
