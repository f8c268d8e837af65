#pragma once

#include <map>
#include <optional>
#include <string>

#include "headrace/base/clock.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// A reader whose link closes without a Leave has this long to reconnect before it counts as gone.
inline constexpr Duration kAbsenceGrace = std::chrono::milliseconds(500);

// Tells the ranks of coordinated jobs when one of them is gone. A pure state machine.
class RankLiveness {
 public:
  // Whether this reader has already left, and redials only because it missed the acknowledgement.
  bool HasLeft(const v1::Attach& attach) const;
  void Join(LinkId link, const v1::Attach& attach, Effects& effects);
  // `leave` is null if the link closed without one. Does nothing for an unknown link.
  void Leave(LinkId link, const v1::Leave* leave, TimePoint now, Effects& effects);
  void OnTick(TimePoint now, Effects& effects);

 private:
  // A rank's generation counts its loaders. When a fast rank closes its first loader and opens a
  // second, slower ranks may still use their first. Generations are not told of each other.
  struct Member {
    uint32_t rank = 0;
    uint64_t generation = 0;
    uint64_t reader = 0;
  };

  struct Loss {
    Member member;
    LinkId last_link_to_tell = LinkId::kNone;  // Later links may belong to a new attempt.
    std::optional<TimePoint> due;              // When to announce it. None once that is done.
  };

  struct Group {
    std::map<LinkId, Member> members;
    std::map<uint32_t, Member> last_to_leave;                       // By rank.
    std::map<uint32_t, Loss> losses;                                // By rank.
    std::map<uint64_t, std::pair<uint64_t, uint64_t>> first_leave;  // By generation.
  };

  static void Announce(const Group& group, const Loss& loss, v1::Absence absence, Effects& effects);

  std::map<std::string, Group> groups_;  // A group lives while it has a member.
  std::map<LinkId, std::string> keys_;
};

}  // namespace headrace::service
