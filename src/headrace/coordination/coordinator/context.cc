#include "headrace/coordination/coordinator/context.h"

#include <cmath>

#include "absl/strings/escaping.h"

namespace headrace::coordination {
namespace {

constexpr size_t kDescribedMax = 10;
// Every waiter gets the list, so its size must not grow with the job.
constexpr size_t kListedMax = 1024;

}  // namespace

std::string FormatSeconds(Duration duration) {
  return absl::StrCat(std::round(10 * Seconds(duration)) / 10, " s");
}

bool CoordinatorContext::IsAlive(uint32_t task) const {
  return state_.member(task).status().state() == v1::TaskStatus::ALIVE;
}

v1::TaskStatus CoordinatorContext::StatusOf(uint32_t task) const {
  v1::TaskStatus status = state_.member(task).status();
  *status.mutable_task() = ToTask(tasks()[task]);
  const auto found = presence.find(status.incarnation());
  if (found != presence.end() && found->second.step) status.set_step(*found->second.step);
  return status;
}

Duration CoordinatorContext::StallTimeoutOf(const Record::Member& member) const {
  return member.stall_timeout_ms() == 0 ? options.stall_timeout
                                        : FromMilliseconds(member.stall_timeout_ms());
}

void CoordinatorContext::Write(const Record& record) {
  if (state_.Apply(record).ok()) out.journal.push_back(record.SerializeAsString());
}

void CoordinatorContext::Write(const Record::Run& run) {
  Record record;
  *record.mutable_run() = run;
  Write(record);
}

void CoordinatorContext::Write(Record::Member member) {
  Record record;
  member.set_version(state_.version() + 1);
  *record.mutable_member() = std::move(member);
  Write(record);
}

void CoordinatorContext::Answer(CallId call, v1::Reply reply) {
  held.erase(call);
  reply.set_id(call.id);
  out.send.emplace_back(call.link, std::move(reply));
}

void CoordinatorContext::Refuse(CallId call, const Status& status) { Answer(call, Failed(status)); }

void CoordinatorContext::AnswerAll(const std::function<bool(const Call&)>& chosen,
                                   const v1::Reply& reply, LinkId link) {
  const auto end = link == LinkId::kNone ? held.end() : held.upper_bound({link, UINT64_MAX});
  for (auto next = held.lower_bound({link, 0}); next != end;) {
    const Call& call = next++->second;
    if (chosen(call)) Answer(call.id, reply);
  }
}

void CoordinatorContext::Drop(LinkId link) {
  bound.erase(link);
  held.erase(held.lower_bound({link, 0}), held.upper_bound({link, UINT64_MAX}));
}

void CoordinatorContext::Broadcast(const v1::Reply& event) {
  for (const auto& [incarnation, session] : state_.sessions()) {
    const LinkId link = presence.at(incarnation).link;
    if (session.task && link > LinkId::kGateway) out.send.emplace_back(link, event);
  }
}

std::string CoordinatorContext::DescribeTask(uint32_t task) const {
  const v1::TaskStatus status = StatusOf(task);
  const std::string name = tasks()[task].ToString();
  if (status.state() == v1::TaskStatus::ABSENT) return name + " (has not joined)";
  std::string text =
      absl::StrCat(name, " (on ", absl::CHexEscape(status.host().substr(0, 255)), ", ");
  if (const auto found = presence.find(status.incarnation()); found != presence.end()) {
    absl::StrAppend(&text, "last heard ", FormatSeconds(now - found->second.last_heard), " ago");
  } else {
    text += status.state() == v1::TaskStatus::LEFT ? "has left" : "has failed";
  }
  return status.has_step() ? absl::StrCat(text, ", at step ", status.step(), ")") : text + ")";
}

void CoordinatorContext::AddMissing(v1::Failure& failure,
                                    const std::vector<uint32_t>& tasks) const {
  std::string& text = *failure.mutable_message();
  for (size_t i = 0; i < std::min(tasks.size(), kListedMax); ++i) {
    *failure.add_missing() = ToTask(options.tasks[tasks[i]]);
    if (i < kDescribedMax) absl::StrAppend(&text, i == 0 ? "" : ", ", DescribeTask(tasks[i]));
  }
  if (tasks.size() > kDescribedMax)
    absl::StrAppend(&text, " and ", tasks.size() - kDescribedMax, " more");
}

v1::Reply Dismissed(const v1::Failure& failure) {
  v1::Reply reply = Failed(failure);
  reply.set_dismissed(true);
  return reply;
}

}  // namespace headrace::coordination
