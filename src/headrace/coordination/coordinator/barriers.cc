#include "headrace/coordination/coordinator/barriers.h"

#include <algorithm>
#include <numeric>

namespace headrace::coordination {
namespace {

using Barrier = v1::Request::Barrier;

constexpr int kFailuresKeptMax = 16;
constexpr size_t kOpenMax = 1 << 16;

bool Has(const std::vector<uint32_t>& members, uint32_t task) {
  return members.empty() || std::ranges::binary_search(members, task);
}

v1::Reply ResultOf(const Record::Barrier& ended, uint64_t counter) {
  for (const v1::Reply& failure : ended.failures()) {
    if (failure.counter() == counter) return failure;
  }
  v1::Reply reply;
  if (counter < ended.forgotten()) {
    reply = Failed(Error(StatusCode::kAborted, "the other tasks have long been past instance ",
                         counter, " of ", Describe({ended.kind(), ended.name()})));
  }
  reply.set_counter(counter);
  *reply.mutable_tasks() = ended.alive();
  return reply;
}

}  // namespace

std::string Describe(const BarrierKey& key) {
  if (key.first == Barrier::STRICT) return "barrier " + Quoted(key.second);
  return key.first == Barrier::ALIVE ? "the agreement on who is alive" : "the shutdown barrier";
}

const Record::Barrier& Barriers::Ended(const BarrierKey& key) const {
  const auto found = context_.state().barriers().find(key);
  return found == context_.state().barriers().end() ? Record::Barrier::default_instance()
                                                    : found->second;
}

Barriers::Members Barriers::Expand(const Members& members) const {
  if (!members.empty()) return members;
  Members all(context_.tasks().size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

StatusOr<Barriers::Members> Barriers::MembersOf(const Call& call) const {
  const BarrierKey key = KeyOf(call.request.barrier());
  if (!Barrier::Kind_IsValid(key.first)) return InvalidArgument("the barrier's kind is unknown");
  Members members;
  for (const v1::Task& task : call.request.barrier().members()) {
    HR_ASSIGN_OR_RETURN(members.emplace_back(), context_.tasks().Find(NameOf(task)));
  }
  std::ranges::sort(members);
  members.erase(std::unique(members.begin(), members.end()), members.end());
  if (members.size() == context_.tasks().size()) members.clear();
  const std::string caller = context_.tasks()[*call.task].ToString();
  if (!Has(members, *call.task)) {
    return InvalidArgument(caller, " is not among the tasks that it gave for ", Describe(key));
  }

  const auto open = open_.find(key);
  const Record::Barrier& ended = Ended(key);
  if (open == open_.end() && (ended.next() == 0 || ended.members_unknown())) return members;
  const Members known = open == open_.end()
                            ? Members(ended.members().begin(), ended.members().end())
                            : open->second.members;
  if (known == members) return members;
  const auto describe = [&](const Members& some) {
    std::vector<TaskName> names;
    for (uint32_t task : Expand(some)) names.push_back(context_.tasks()[task]);
    return TaskList(std::move(names)).Describe();
  };
  return InvalidArgument(Describe(key), " is for ", describe(known), ", but ", caller, " gave ",
                         describe(members), "; other tasks need a barrier of another name");
}

void Barriers::Cancel(const Call& call) {
  const Barrier& barrier = call.request.barrier();
  const BarrierKey key = KeyOf(barrier);
  const Record::Barrier& ended = Ended(key);
  const uint64_t next = ended.next() == 0 ? barrier.counter() : ended.next();
  const auto [open, is_new] =
      open_.try_emplace(key, Instance{next, {ended.members().begin(), ended.members().end()}});
  // A task that is not a member does not know the counter, so only a member's is checked.
  if (barrier.counter() != open->second.counter && Has(open->second.members, *call.task)) {
    if (is_new) open_.erase(open);
    return context_.Refuse(
        call.id, Error(StatusCode::kFailedPrecondition, Describe(key), " has already ended"));
  }
  const v1::Failure failure =
      FailureOf(Error(StatusCode::kCancelled, Describe(key), " was cancelled by ",
                      context_.DescribeTask(*call.task)));
  End(open, &failure);
  context_.Answer(call.id);
}

void Barriers::Serve(Call call) {
  if (call.request.barrier().cancel()) return Cancel(call);
  StatusOr<Members> members = MembersOf(call);
  if (!members.ok()) return context_.Refuse(call.id, members.status());
  const Barrier& barrier = call.request.barrier();
  const BarrierKey key = KeyOf(barrier);
  const Record::Member& member = context_.state().member(*call.task);
  if (key.first == Barrier::SHUTDOWN && member.recoverable()) return context_.Answer(call.id);

  const auto open = open_.find(key);
  const Record::Barrier& ended = Ended(key);
  uint64_t next = open == open_.end() ? ended.next() : open->second.counter;
  // A stock client that has rejoined counts from 0 again. Our own agents get the counters when they
  // rejoin.
  const bool is_lost = call.through_gateway() && member.rejoined() && barrier.counter() == 0;
  const uint64_t counter = barrier.has_counter() && !is_lost ? barrier.counter() : next;
  if (open == open_.end() && ended.next() == 0)
    next = counter;  // The name may have been forgotten.

  if (counter < next) {
    context_.Answer(call.id, ResultOf(ended, counter));
  } else if (counter > next) {
    context_.Refuse(call.id, Error(StatusCode::kInternal, "the caller is at instance ", counter,
                                   " of ", Describe(key), ", and the others at ", next));
  } else if (open == open_.end() && open_.size() >= kOpenMax) {
    context_.Refuse(call.id, Error(StatusCode::kResourceExhausted, kOpenMax, " barriers are open"));
  } else {
    Arrive(std::move(call), *std::move(members), counter);
  }
}

void Barriers::Arrive(Call call, Members members, uint64_t counter) {
  const auto [open, is_new] = open_.try_emplace(KeyOf(call.request.barrier()));
  Instance& instance = open->second;
  if (is_new)
    instance = {.counter = counter, .members = std::move(members), .opened = context_.now};
  instance.deadline = std::min(instance.deadline, std::exchange(call.deadline, TimePoint::max()));
  const CallId earlier = std::exchange(instance.arrivals[*call.task], call.id);
  if (context_.held.contains(earlier)) {
    context_.Refuse(earlier, Error(StatusCode::kCancelled, "this task called ",
                                   Describe(open->first), " again"));
  }
  call.request.mutable_barrier()->clear_members();
  context_.Hold(std::move(call));
  if (is_new && context_.state().counts().alive < context_.tasks().size()) {
    for (uint32_t task : Expand(instance.members)) {
      if (FailIfMemberLeft(open, task)) return;
    }
  }
  PassIfComplete(open);
}

void Barriers::Withdraw(const Call& call) {
  const auto open = open_.find(KeyOf(call.request.barrier()));
  if (open == open_.end()) return;
  open->second.arrivals.erase(*call.task);
  if (open->second.arrivals.empty()) open_.erase(open);
}

void Barriers::OnGone(uint32_t task) {
  for (auto next = open_.begin(); next != open_.end();) {
    const auto open = next++;
    if (!Has(open->second.members, task)) continue;
    open->second.arrivals.erase(task);
    if (open->second.arrivals.empty()) {
      open_.erase(open);
    } else if (!FailIfMemberLeft(open, task)) {
      PassIfComplete(open);
    }
  }
}

bool Barriers::FailIfMemberLeft(Open::iterator open, uint32_t task) {
  const Record::Member& member = context_.state().member(task);
  const bool has_left = member.status().state() == v1::TaskStatus::LEFT && !member.recoverable();
  if (open->first.first != Barrier::STRICT || !has_left) return false;
  v1::Failure failure =
      FailureOf(Error(StatusCode::kAborted, Describe(open->first), " cannot pass without "));
  context_.AddMissing(failure, {task});
  *failure.mutable_culprit() = failure.missing(0);
  End(open, &failure);
  return true;
}

std::vector<uint32_t> Barriers::Missing(const BarrierKey& key) const {
  const auto open = open_.find(key);
  if (open == open_.end()) return {};
  Members missing = Expand(open->second.members);
  std::erase_if(missing, [&](uint32_t task) {
    if (open->second.arrivals.contains(task)) return true;
    if (key.first == Barrier::SHUTDOWN && context_.state().member(task).recoverable()) return true;
    return key.first != Barrier::STRICT && !context_.IsAlive(task);
  });
  return missing;
}

std::vector<Barriers::Waiting> Barriers::Oldest(size_t count_max) const {
  std::vector<Waiting> waiting;
  for (const auto& [key, instance] : open_) {
    if (!instance.arrivals.empty())
      waiting.push_back({key, instance.opened, instance.arrivals.size()});
  }
  std::ranges::sort(waiting, {}, &Waiting::opened);
  waiting.resize(std::min(waiting.size(), count_max));
  return waiting;
}

void Barriers::PassIfComplete(Open::iterator open) {
  const Instance& instance = open->second;
  const State::Counts& counts = context_.state().counts();
  size_t needed = instance.members.empty() ? context_.tasks().size() : instance.members.size();
  if (const Barrier::Kind kind = open->first.first; kind != Barrier::STRICT) {
    needed = instance.members.empty()
                 ? counts.alive - (kind == Barrier::SHUTDOWN ? counts.alive_recoverable : 0)
                 : instance.arrivals.size() + Missing(open->first).size();
  }
  if (instance.arrivals.size() >= needed) End(open, nullptr);
}

void Barriers::OnTick() {
  for (auto next = open_.begin(); next != open_.end();) {
    const auto open = next++;
    if (context_.now < open->second.deadline) continue;
    v1::Failure failure =
        FailureOf(Error(StatusCode::kDeadlineExceeded, Describe(open->first), " timed out after ",
                        FormatSeconds(context_.now - open->second.opened), "; missing: "));
    context_.AddMissing(failure, Missing(open->first));
    context_.out.log.push_back(failure.message());
    End(open, &failure);
  }
}

void Barriers::End(Open::iterator open, const v1::Failure* failure) {
  const auto node = open_.extract(open);
  const Instance& instance = node.mapped();
  Record record;
  Record::Barrier& ended = *record.mutable_barrier() = Ended(node.key());
  ended.set_members_unknown(instance.opened == TimePoint::min() &&
                            (ended.next() == 0 || ended.members_unknown()));
  if (ended.next() == 0) ended.set_forgotten(instance.counter);
  ended.set_kind(node.key().first);
  ended.set_name(node.key().second);
  ended.mutable_members()->Assign(instance.members.begin(), instance.members.end());
  ended.set_next(instance.counter + 1);
  if (failure) {
    (*ended.add_failures() = Failed(*failure)).set_counter(instance.counter);
  } else if (ended.kind() == Barrier::ALIVE) {
    ended.clear_alive();
    for (const auto& [task, call] : instance.arrivals) {
      v1::TaskStatus& status = *ended.add_alive();
      *status.mutable_task() = ToTask(context_.tasks()[task]);
      status.set_incarnation(context_.state().member(task).status().incarnation());
    }
  }
  if (ended.failures_size() > kFailuresKeptMax) {
    ended.set_forgotten(ended.failures(0).counter() + 1);
    ended.mutable_failures()->DeleteSubrange(0, 1);
  }
  context_.Write(record);
  const v1::Reply result = ResultOf(ended, instance.counter);
  for (const auto& [task, call] : instance.arrivals) {
    if (context_.held.contains(call)) context_.Answer(call, result);
  }
}

}  // namespace headrace::coordination
