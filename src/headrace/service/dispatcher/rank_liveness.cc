#include "headrace/service/dispatcher/rank_liveness.h"

#include <algorithm>

namespace headrace::service {

bool RankLiveness::HasLeft(const v1::Attach& attach) const {
  const uint64_t reader = attach.coordinated().reader();
  const auto group = groups_.find(attach.group_key());
  if (reader == 0 || group == groups_.end()) return false;
  const auto last = group->second.last_to_leave.find(attach.rank());
  return last != group->second.last_to_leave.end() && last->second.reader == reader;
}

void RankLiveness::Join(LinkId link, const v1::Attach& attach, Effects& effects) {
  keys_[link] = attach.group_key();
  Group& group = groups_[attach.group_key()];
  if (const auto loss = group.losses.extract(attach.rank()); loss && !loss.mapped().due) {
    v1::Absence absence;
    absence.set_back(true);
    Announce(group, loss.mapped(), absence, effects);
    group.first_leave.erase(loss.mapped().member.generation);
  }
  const auto last = group.last_to_leave.find(attach.rank());
  const uint64_t generation = last == group.last_to_leave.end() ? 0 : last->second.generation + 1;
  group.members[link] = {attach.rank(), generation, attach.coordinated().reader()};
}

void RankLiveness::Leave(LinkId link, const v1::Leave* leave, TimePoint now, Effects& effects) {
  const auto key = keys_.extract(link);
  if (!key) return;
  Group& group = groups_.at(key.mapped());
  const Member member = group.members.extract(link).mapped();
  if (group.members.empty()) {
    groups_.erase(key.mapped());
    return;
  }
  const auto is_peer = [&](const auto& entry) { return entry.second.rank == member.rank; };
  if (std::ranges::any_of(group.members, is_peer)) return;

  const Loss loss{member, group.members.rbegin()->first, now + kAbsenceGrace};
  if (!leave) {
    group.losses[member.rank] = loss;
    return;
  }
  group.last_to_leave[member.rank] = member;
  // Only the earliest stop is announced, or N ranks that finish would cost N * N messages.
  const std::pair place(leave->epoch(), leave->step());
  const auto [first, is_new] = group.first_leave.try_emplace(member.generation, place);
  if (!is_new && first->second <= place) return;
  first->second = place;
  v1::Absence absence;
  absence.mutable_leave()->set_epoch(leave->epoch());
  absence.mutable_leave()->set_step(leave->step());
  Announce(group, loss, absence, effects);
  group.losses[member.rank] = {loss.member, loss.last_link_to_tell};
}

void RankLiveness::OnTick(TimePoint now, Effects& effects) {
  for (auto& [key, group] : groups_) {
    for (auto& [rank, loss] : group.losses) {
      if (!loss.due || now < *loss.due) continue;
      loss.due.reset();
      Announce(group, loss, {}, effects);
    }
  }
}

void RankLiveness::Announce(const Group& group, const Loss& loss, v1::Absence absence,
                            Effects& effects) {
  absence.set_rank(loss.member.rank);
  for (const auto& [link, member] : group.members) {
    if (link > loss.last_link_to_tell || member.generation != loss.member.generation) continue;
    *effects.Send(link).header.mutable_absence() = absence;
  }
}

}  // namespace headrace::service
