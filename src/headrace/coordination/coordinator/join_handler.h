#pragma once

#include "headrace/coordination/coordinator/members.h"

namespace headrace::coordination {

// Admits agents, and answers those that wait for all tasks to join.
//
// A join is held while it is unclear which run it belongs to. Say a launcher restarts worker 0
// before the coordinator has noticed that the old process died. The new join waits, and the old
// agent is asked for a heartbeat. If it answers, the newcomer is refused as a duplicate. If it
// times out, the old run fails and the newcomer begins the next.
class JoinHandler {
 public:
  JoinHandler(CoordinatorContext& context, Members& members)
      : context_(context), members_(members) {}

  void Join(Call call);
  void WaitForAll(Call call);
  // Tries the held joins again.
  void OnTick();

 private:
  // The answer to an incarnation whose session has ended.
  v1::Reply Dismissal(const v1::Request::Join& join) const;
  void JoinAsTask(Call call, uint32_t task);
  void JoinAsGuest(Call call);
  // Whether the keys in `space` may be left from agents that have died unnoticed.
  bool KeysMayBeStale(Call& call, const SpaceName& space);
  TimePoint ProbeHolders(const SpaceName& space);
  void Register(const Call& call, uint32_t task);
  void OpenSession(Record::Session session);
  void AcceptJoin(const Call& call);
  void CheckAllJoined();
  v1::Reply AllJoinedReply(bool with_devices) const;

  CoordinatorContext& context_;
  Members& members_;
  std::map<SpaceName, TimePoint> alive_at_;  // The results of ProbeHolders since the last tick.
};

}  // namespace headrace::coordination
