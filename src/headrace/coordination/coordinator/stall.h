// Finds the tasks that live, but have stopped getting anywhere.
#pragma once

#include "headrace/coordination/coordinator/hall.h"

namespace headrace::coordination {

// Zero if the task is not watched.
Duration StallTimeoutOf(const Hall& hall, const Record::Member& member);

struct Stall {
  std::vector<uint32_t> tasks;
  v1::Failure failure;
};

// To be called at every tick. A task is watched once any task of its job has told a step, and is
// never stuck while it waits at the coordinator. One stuck rank soon stops all others in their
// collectives, so only those that are furthest behind get the blame.
std::optional<Stall> FindStall(Hall& hall);

}  // namespace headrace::coordination
