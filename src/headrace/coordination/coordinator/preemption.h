// Gives all tasks one step at which to checkpoint.
//
// After a preemption notice, each agent votes with the last step that ShouldCheckpoint let pass,
// and blocks further steps until it has the answer: the highest vote plus one. With votes of 41, 42
// and 42, all tasks checkpoint at step 43. The vote is sent by the agent's own thread, so a rank
// that is blocked in a collective still votes.
#pragma once

#include "headrace/coordination/coordinator/context.h"

namespace headrace::coordination {

void Preempt(CoordinatorContext& context, const Call& call);
void Vote(CoordinatorContext& context, Call call);
// The tasks that have yet to vote on the open notice.
std::vector<uint32_t> MissingVotes(const CoordinatorContext& context);
// To be called at every tick.
void CountVotes(CoordinatorContext& context);

}  // namespace headrace::coordination
