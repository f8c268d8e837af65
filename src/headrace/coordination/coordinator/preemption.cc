#include "headrace/coordination/coordinator/preemption.h"

namespace headrace::coordination {
namespace {

v1::Reply Outcome(const Record::Run& run) {
  v1::Reply reply;
  reply.set_number(run.checkpoint_step());
  return reply;
}

bool IsVote(const Call& call) { return call.request.has_vote(); }

}  // namespace

void Preempt(Hall& hall, const Call& call) {
  Record::Run run = hall.state().run();
  // Notices that cross each other are one.
  if (run.notice() == run.decided() && call.request.preempt() >= run.notice()) {
    run.set_notice(run.notice() + 1);
    hall.Write(run);
    hall.out.log.push_back("a notice of preemption from " + hall.DescribeTask(*call.task));
    v1::Reply news;
    news.set_notice(run.notice());
    hall.Broadcast(news);
  }
  hall.Answer(call.id);
}

void Vote(Hall& hall, Call call) {
  const Record::Run& run = hall.state().run();
  if (call.request.vote().notice() <= run.decided()) return hall.Answer(call.id, Outcome(run));
  hall.Hold(std::move(call));
}

std::vector<uint32_t> MissingVotes(const Hall& hall) {
  std::set<uint32_t> voted;
  for (const auto& [id, call] : hall.held) {
    if (IsVote(call)) voted.insert(*call.task);
  }
  std::vector<uint32_t> missing;
  for (const auto& [task, member] : hall.state().members()) {
    if (hall.IsAlive(task) && !member.through_gateway() && !voted.contains(task))
      missing.push_back(task);
  }
  return missing;
}

void CountVotes(Hall& hall) {
  if (hall.state().run().notice() == hall.state().run().decided() || !MissingVotes(hall).empty())
    return;
  int64_t highest = -1;
  for (const auto& [id, call] : hall.held) {
    if (IsVote(call))
      highest = std::max(highest, std::min(call.request.vote().step(), INT64_MAX - 1));
  }
  Record::Run run = hall.state().run();
  run.set_decided(run.notice());
  run.set_checkpoint_step(highest + 1);
  hall.Write(run);
  hall.out.log.push_back(absl::StrCat("the tasks are to checkpoint at step ", highest + 1));
  hall.AnswerAll(IsVote, Outcome(run));
}

}  // namespace headrace::coordination
