#pragma once

#include <string>
#include <vector>

#include "headrace/proto/bookmark.pb.h"
#include "headrace/service/lane_log.h"

namespace headrace::service {

// How one step changes the bookmark of an ordered job with lanes.
struct BookmarkDelta {
  struct Move {
    uint32_t lane = 0;
    bool ended = false;
    uint64_t index = 0;
  };

  std::vector<Move> moves;
  std::string records;  // For each move, the BatchRecord before its index.
  uint32_t next_lane = 0;
  uint64_t turns = 0;
  uint64_t period = 0;
};

// An empty log that goes on from the saved place.
LaneLog LogAt(const v1::Bookmark::Lane& saved);

// Where the lanes are after the last step that was handed out. It keeps their positions as workers
// sent them, and decodes them only in Save.
class LaneBookmark {
 public:
  // `start` has `lanes` lanes, or none at the start of an epoch.
  LaneBookmark(const v1::Bookmark& start, uint32_t lanes);

  void Apply(const BookmarkDelta& delta);
  // Fills in the fields of a job with lanes, except for the batch size.
  void Save(v1::Bookmark& bookmark) const;

 private:
  struct Lane {
    uint64_t index = 0;
    bool ended = false;
    std::string record;  // Of the batch before `index`.
  };

  std::vector<Lane> lanes_;
  uint32_t next_lane_;
  uint64_t turns_;
  uint64_t period_;
  uint64_t variant_;
};

}  // namespace headrace::service
