#include "headrace/coordination/coordinator/preemption.h"

namespace headrace::coordination {
namespace {

v1::Reply DecisionOf(const Record::Run& run) {
  v1::Reply reply;
  reply.set_number(run.checkpoint_step());
  return reply;
}

bool IsVote(const Call& call) { return call.request.has_vote(); }

}  // namespace

void Preempt(CoordinatorContext& context, const Call& call) {
  Record::Run run = context.state().run();
  // Concurrent notices count as one.
  if (run.notice() == run.decided() && call.request.preempt() >= run.notice()) {
    run.set_notice(run.notice() + 1);
    context.Write(run);
    context.out.log.push_back("a notice of preemption from " + context.DescribeTask(*call.task));
    v1::Reply notice;
    notice.set_notice(run.notice());
    context.Broadcast(notice);
  }
  context.Answer(call.id);
}

void Vote(CoordinatorContext& context, Call call) {
  const Record::Run& run = context.state().run();
  if (call.request.vote().notice() <= run.decided())
    return context.Answer(call.id, DecisionOf(run));
  context.Hold(std::move(call));
}

std::vector<uint32_t> MissingVotes(const CoordinatorContext& context) {
  std::set<uint32_t> voted;
  for (const auto& [id, call] : context.held) {
    if (IsVote(call)) voted.insert(*call.task);
  }
  std::vector<uint32_t> missing;
  for (const auto& [task, member] : context.state().members()) {
    if (context.IsAlive(task) && !member.through_gateway() && !voted.contains(task))
      missing.push_back(task);
  }
  return missing;
}

void CountVotes(CoordinatorContext& context) {
  if (context.state().run().notice() == context.state().run().decided() ||
      !MissingVotes(context).empty())
    return;
  int64_t highest = -1;
  for (const auto& [id, call] : context.held) {
    if (IsVote(call))
      highest = std::max(highest, std::min(call.request.vote().step(), INT64_MAX - 1));
  }
  Record::Run run = context.state().run();
  run.set_decided(run.notice());
  run.set_checkpoint_step(highest + 1);
  context.Write(run);
  context.out.log.push_back(absl::StrCat("the tasks are to checkpoint at step ", highest + 1));
  context.AnswerAll(IsVote, DecisionOf(run));
}

}  // namespace headrace::coordination
