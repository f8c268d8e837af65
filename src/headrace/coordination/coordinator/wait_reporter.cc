#include "headrace/coordination/coordinator/wait_reporter.h"

#include "headrace/coordination/coordinator/preemption.h"

namespace headrace::coordination {
namespace {

constexpr Duration kFirstNote = std::chrono::seconds(5);
constexpr Duration kNoteInterval = std::chrono::seconds(30);
constexpr size_t kLogLinesPerTickMax = 10;

// A watch, and the reads of stock clients, may rightly wait for a whole run.
bool IsWorthReporting(const Call& call) {
  return !call.request.has_watch() && !call.request.has_await_failure() &&
         !(call.request.has_key() && call.through_gateway());
}

}  // namespace

std::string WaitReporter::Subject(const Call& call) {
  const v1::Request& request = call.request;
  if (request.has_barrier()) return Describe(KeyOf(request.barrier()));
  if (request.has_key()) return "key " + Quoted(request.key().key());
  if (request.has_wait_for_all()) return "all tasks to join";
  if (request.has_vote()) return "the step to checkpoint at";
  if (call.holder_messages) {
    return "the process that holds " + NameOf(request.join().task()).ToString() +
           " to be found dead";
  }
  if (call.awaits_key_holders) return "those who hold the keys to answer, or to be found dead";
  if (request.has_join()) return "the earlier run to end";
  return "a task's state to change";
}

const v1::Failure& WaitReporter::Cause(const Call& call, Causes& causes) const {
  const v1::Request& request = call.request;
  const bool is_guest = call.space || request.join().has_space();
  const auto [entry, is_new] = causes.try_emplace(is_guest            ? ""
                                                  : request.has_key() ? "key"
                                                                      : Subject(call));
  v1::Failure& cause = entry->second;
  if (!is_new || is_guest || request.has_watch()) return cause;
  std::vector<uint32_t> missing;
  if (request.has_barrier()) {
    missing = barriers_.Missing(KeyOf(request.barrier()));
  } else if (request.has_vote()) {
    missing = MissingVotes(context_);
  } else if (call.holder_messages) {
    missing = {*context_.tasks().Find(NameOf(request.join().task()))};
  } else if (call.awaits_key_holders) {
    for (const auto& [incarnation, session] : context_.state().sessions()) {
      const bool is_silent = context_.presence.at(incarnation).last_heard <= call.since;
      if (session.task && is_silent) missing.push_back(*session.task);
    }
  } else {
    for (uint32_t task = 0; task < context_.tasks().size(); ++task) {
      const bool is_awaited = request.has_join()  ? context_.IsAlive(task)
                              : request.has_key() ? !context_.IsAlive(task)
                                                  : !context_.state().member(task).has_devices();
      if (is_awaited) missing.push_back(task);
    }
  }
  const bool awaits_run = request.has_join() && !call.holder_messages && !call.awaits_key_holders;
  if (!missing.empty()) cause.set_message(awaits_run ? "; still in it: " : "; missing: ");
  context_.AddMissing(cause, missing);
  return cause;
}

void WaitReporter::OnTick() {
  Causes causes;
  std::vector<const Call*> lasting;
  for (auto next = context_.held.begin(); next != context_.held.end();) {
    const Call& call = next++->second;
    if (context_.now >= call.deadline) {
      v1::Failure failure = Cause(call, causes);
      failure.set_code(static_cast<int>(StatusCode::kDeadlineExceeded));
      failure.set_message(absl::StrCat("gave up after ", FormatSeconds(context_.now - call.since),
                                       " of waiting for ", Subject(call), failure.message()));
      context_.Answer(call.id, Failed(failure));
    } else if (context_.now - call.since >= kFirstNote && IsWorthReporting(call)) {
      lasting.push_back(&call);
    }
  }
  SendNotes(lasting, causes);
}

void WaitReporter::SendNotes(const std::vector<const Call*>& calls, Causes& causes) {
  std::map<std::string, TimePoint> next_notes;
  for (const Call* call : calls) {
    const std::string subject = Subject(*call);
    const auto earlier = next_notes_.find(subject);
    if (earlier != next_notes_.end() && context_.now < earlier->second) {
      next_notes.insert(*earlier);
      continue;
    }
    v1::Reply note;
    note.set_id(call->id.id);
    note.set_waiting(absl::StrCat("waiting for ", subject, " (",
                                  FormatSeconds(context_.now - call->since), " so far)",
                                  Cause(*call, causes).message()));
    const bool is_first = next_notes.emplace(subject, context_.now + kNoteInterval).second;
    if (is_first && context_.out.log.size() < kLogLinesPerTickMax)
      context_.out.log.push_back(note.waiting());
    if (!call->through_gateway()) context_.out.send.emplace_back(call->id.link, std::move(note));
  }
  next_notes_ = std::move(next_notes);
}

}  // namespace headrace::coordination
