#include "headrace/coordination/coordinator/stall.h"

#include <algorithm>

namespace headrace::coordination {
namespace {

struct Watched {
  uint32_t task = 0;
  Presence& presence;
  Duration timeout;
};

std::vector<Watched> ListWatched(Hall& hall) {
  std::vector<Watched> watched;
  std::set<std::string> stepping_jobs;
  for (const auto& [task, member] : hall.state().members()) {
    const Duration timeout = StallTimeoutOf(hall, member);
    if (timeout == Duration() || member.through_gateway() || !hall.IsAlive(task)) continue;
    watched.push_back({task, hall.presence.at(member.status().incarnation()), timeout});
    if (watched.back().presence.step) stepping_jobs.insert(hall.roster()[task].job);
  }
  for (const Watched& each : watched) {
    if (each.presence.link == LinkId::kNone ||
        !stepping_jobs.contains(hall.roster()[each.task].job)) {
      each.presence.busy_since = hall.now;
    }
  }
  return watched;
}

}  // namespace

Duration StallTimeoutOf(const Hall& hall, const Record::Member& member) {
  return member.stall_timeout_ms() == 0 ? hall.options.stall_timeout
                                        : FromMilliseconds(member.stall_timeout_ms());
}

std::optional<Stall> FindStall(Hall& hall) {
  const std::vector<Watched> watched = ListWatched(hall);
  if (watched.empty() || hall.state().run().has_failure()) return std::nullopt;
  for (const auto& [id, call] : hall.held) {
    if (call.task && !call.request.has_watch())
      hall.presence.at(call.incarnation).busy_since = hall.now;
  }
  const auto idle = [&](const Watched& each) { return hall.now - each.presence.busy_since; };
  const auto overdue =
      std::ranges::find_if(watched, [&](const Watched& each) { return idle(each) > each.timeout; });
  if (overdue == watched.end()) return std::nullopt;

  Stall stall;
  std::optional<int64_t> lowest = overdue->presence.step;
  for (const Watched& each : watched) {
    if (idle(each) <= each.timeout / 2 || each.presence.step > lowest) continue;
    if (std::exchange(lowest, each.presence.step) != each.presence.step) stall.tasks.clear();
    stall.tasks.push_back(each.task);
  }
  const bool is_all = stall.tasks.size() == watched.size() && watched.size() > 1;
  stall.failure =
      FailureOf(Error(StatusCode::kDeadlineExceeded, "no progress for ", Lasting(overdue->timeout),
                      is_all ? "; all tasks are stuck at the same step: " : "; alive but stuck: "));
  hall.AddMissing(stall.failure, stall.tasks);
  *stall.failure.mutable_culprit() = stall.failure.missing(0);
  // If the culprits are recoverable, the others need time to notice that and go on.
  for (const Watched& each : watched) each.presence.busy_since = hall.now;
  return stall;
}

}  // namespace headrace::coordination
