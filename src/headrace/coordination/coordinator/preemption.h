// Gives all tasks one step at which to checkpoint.
//
// On a notice, each agent votes with the last step that it has let pass, and lets no further one
// pass until it has the answer: the step after the highest vote. The vote comes from the agent's
// own thread, so a rank that is waiting in a collective for one that is held up still gives it.
#pragma once

#include "headrace/coordination/coordinator/hall.h"

namespace headrace::coordination {

void Preempt(Hall& hall, const Call& call);
void Vote(Hall& hall, Call call);
// The tasks that have yet to vote on the open notice.
std::vector<uint32_t> MissingVotes(const Hall& hall);
// To be called at every tick.
void CountVotes(Hall& hall);

}  // namespace headrace::coordination
