#include "headrace/compat/tf_data/gateway/iteration.h"

#include <algorithm>

#include "headrace/pipeline/plan.h"

namespace headrace::compat::tf_data {
namespace {

using service::WorkerId;
using LaneUpdate = gateway::Report::LaneUpdate;

constexpr uint32_t kDeathsMax = 4;
// Copy n of a dataset runs as epoch e + (n << kCopyShift), so that each has its own randomness.
constexpr int kCopyShift = 40;
// Heartbeats come every second. At an epoch's end, a client silent for this long counts as dead.
constexpr Duration kClientSilenceMax = std::chrono::seconds(10);

template <typename List, typename Test>
void EraseIf(List& list, Test test) {
  list.erase(std::remove_if(list.begin(), list.end(), test), list.end());
}

}  // namespace

Iteration::Iteration(gateway::Iteration record, stock_data::JobRequest request,
                     const Dataset& dataset, GatewayContext& context, TimePoint now)
    : record_(std::move(record)),
      request_(std::move(request)),
      dataset_(dataset),
      context_(context),
      used_(now),
      wanted_(record_.width() > 0) {}

std::string Iteration::Label() const {
  return absl::StrCat("pass ", record_.repetition(), " of tf.data job ",
                      request_.has_name() ? Quoted(request_.name()) : absl::StrCat(record_.job()));
}

void Iteration::AddClient(int64_t client) {
  stale_ |= idle();
  record_.add_clients(client);
  (*record_.mutable_numbers())[client] = record_.next_number();
  record_.set_next_number(record_.next_number() + 1);
  if (!coordinated()) TellAll();
  dirty_ = true;
}

void Iteration::RemoveClient(int64_t client, TimePoint now) {
  used_ = now;
  EraseIf(*record_.mutable_clients(), [&](int64_t each) { return each == client; });
  const uint32_t number = record_.numbers().at(client);
  record_.mutable_numbers()->erase(client);
  record_.mutable_trainers()->erase(number);
  silent_.erase(number);
  if (!coordinated()) TellAll();
  rounds_.Forget(client);
  if (idle() && leases_) FollowLeases();
  dirty_ = true;
}

StatusOr<stock_data::HeartbeatResponse> Iteration::OnHeartbeat(
    const stock_data::HeartbeatRequest& request, TimePoint now) {
  const uint32_t number = record_.numbers().at(request.client());
  if (silent_.erase(number) > 0) TellAll();
  wanted_ = true;
  Maintain(/*saves=*/false);
  HR_RETURN_IF_ERROR(service::FromFault(record_.failure()));
  stock_data::HeartbeatResponse response;
  response.set_finished(record_.finished() || IsFinishedFor(number, now));
  if (coordinated()) rounds_.OnHeartbeat(request, response);
  for (const TaskGroup& group : record_.groups()) {
    if (coordinated() && !group.has_first_round()) continue;
    for (uint32_t i = 0; i < group.tasks(); ++i) {
      stock_data::HeartbeatResponse::Task& task = *response.add_tasks();
      task.set_address(group.address());
      task.set_id(group.id() + (coordinated() ? 0 : number * group.tasks()) + i);
      task.set_iteration(record_.id());
      task.set_first_round(group.first_round());
      task.set_worker(static_cast<int64_t>(group.worker() >> 1));
      task.add_servers()->set_protocol("grpc");
      task.mutable_servers(0)->set_address(group.address());
    }
  }
  if (!response.tasks().empty() && !record_.listed()) {
    record_.set_listed(true);
    dirty_ = true;
  }
  return response;
}

bool Iteration::served() const {
  return !record_.lanes().empty() && std::ranges::all_of(record_.lanes(), &Lane::ended);
}

// A client's epoch ends without waiting for other clients' acknowledgements, since their trainers
// may be waiting for its own. The others need only be alive, to reread them if a worker dies.
bool Iteration::IsFinishedFor(uint32_t client, TimePoint now) {
  if (!served()) return false;
  heard_.insert(client);
  if (!awaited_since_) awaited_since_ = now;
  bool finished = true;
  for (const TaskGroup& group : record_.groups()) {
    for (const auto& [key, delivery] : group.deliveries()) {
      const bool is_alive = heard_.contains(delivery.client());
      finished &= is_alive && delivery.client() != client;
      if (is_alive || now - *awaited_since_ <= kClientSilenceMax) continue;
      if (silent_.insert(delivery.client()).second) TellAll();
    }
  }
  return finished;
}

std::optional<bool> Iteration::OnRemoval(const stock_data::RemovalRequest& request) {
  TaskGroup* group = Find(request.task());
  if (!group) return std::nullopt;
  return rounds_.OnRemoval(*group, request, [this](const gateway::Delivery& missed) {
    Redeliver(missed, /*may_have_arrived=*/true);
  });
}

std::optional<gateway::RoundSkip> Iteration::OnProposal(const gateway::RoundSkip& proposal) {
  TaskGroup* group = Find(proposal.group());
  if (!group) return std::nullopt;
  gateway::RoundSkip skip = rounds_.OnProposal(*group, proposal);
  moved_ |= skip.all();
  dirty_ |= skip.partial() || !skip.consumers().empty();
  return skip;
}

void Iteration::OnFirstReport(WorkerId worker, std::set<int64_t>& groups) {
  for (const int64_t group : OpenGroups(worker)) {
    if (groups.erase(group) > 0) {
      to_tell_.try_emplace(group);
    } else {
      Lose(group);
    }
  }
  stale_ = true;
}

void Iteration::OnDeliveryChanges(const gateway::Report::DeliveryChanges& changes) {
  TaskGroup* group = Find(changes.group());
  if (!group || group->closed()) return;
  auto& deliveries = *group->mutable_deliveries();
  if (changes.replaces_all()) deliveries.clear();
  for (const uint64_t key : changes.closed()) deliveries.erase(key);
  for (const auto& [key, delivery] : changes.open()) deliveries[key] = delivery;
  for (const gateway::Delivery& delivery : changes.returned())
    Redeliver(delivery, !delivery.unsent());
  moved_ = true;
  for (const auto& [client, trainer] : changes.trainers()) {
    const auto has_it = [number = client](const auto& entry) { return entry.second == number; };
    if (!std::ranges::any_of(record_.numbers(), has_it)) continue;
    if (!record_.mutable_trainers()->insert({client, trainer}).second) continue;
    TellAll();
    dirty_ = true;
  }
  if (!group->retired() || !deliveries.empty()) return;
  Close(changes.group());
  EndIfDone();
}

// A lane computes its elements in order, so it is recalled and then leased again with a replay.
void Iteration::Redeliver(const gateway::Delivery& delivery, bool may_have_arrived) {
  const gateway::Range& range = delivery.range();
  if (std::cmp_greater_equal(range.lane(), record_.lanes_size())) return;
  Lane& lane = *record_.mutable_lanes(static_cast<int>(range.lane()));
  *lane.add_next_replay() = range;
  if (may_have_arrived) lane.set_repeats(lane.repeats() + range.count());
  lane.clear_ended();
  if (lane.group() != 0) {
    lane.set_recalled(true);
    to_tell_.try_emplace(lane.group());
  }
  awaited_since_.reset();
  heard_.clear();
  stale_ = dirty_ = true;
}

void Iteration::OnLaneUpdate(const LaneUpdate& update) {
  if (std::cmp_greater_equal(update.lane(), record_.lanes_size())) return;
  Lane& lane = *record_.mutable_lanes(static_cast<int>(update.lane()));
  if (lane.group() == 0 || lane.lease() != update.lease()) return;
  if (update.prefetched() ||
      !std::ranges::equal(lane.position().words(), update.position().words())) {
    lane.clear_deaths();
  }
  *lane.mutable_position() = update.position();
  *lane.mutable_replay() = update.replay();
  lane.set_reserved(update.reserved());
  moved_ = true;
  if (update.kind() == LaneUpdate::RESERVED) return;
  if (update.fault().code() != 0) return End(service::FromFault(update.fault()));

  to_tell_.try_emplace(lane.group());
  lane.clear_group();
  lane.clear_recalled();
  lane.set_ended(update.kind() == LaneUpdate::ENDED && lane.next_replay().empty());
  dirty_ = true;
  // If the iteration is about to fail, its groups stay open, or clients would see a normal end.
  if (!served() || !(coordinated() || request_.cached())) FollowLeases();
  EndIfDone();
}

void Iteration::EndIfDone() {
  if (!served()) return;
  if (coordinated()) {
    End(Error(StatusCode::kFailedPrecondition,
              "the dataset has ended, and coordinated reads need an infinite one; add repeat()"));
  } else if (request_.cached()) {
    End(InvalidArgument(
        "the dataset has ended, and the cross-trainer cache needs an infinite one; add repeat()"));
  } else if (record_.groups().empty()) {
    End({});
  }
}

void Iteration::OnLost(WorkerId worker) {
  if (leases_) leases_->Revoke(worker);
  for (const int64_t group : OpenGroups(worker)) Lose(group);
  stale_ = true;
}

void Iteration::LoseAbsent() {
  for (const int64_t id : OpenGroups()) {
    const TaskGroup* group = Find(id);
    if (!group || context_.present.contains(WorkerId{group->worker()})) continue;
    context_.changes.log.push_back(
        absl::StrCat(Label(), " lost the worker at ", group->address(),
                     " while the dispatcher was down; what it ",
                     "served in that time comes twice too, and cannot be counted"));
    Lose(id);
  }
  stale_ = true;
}

void Iteration::Maintain(bool saves) {
  dirty_ |= saves && moved_;
  if (!stale_ || !wanted_ || over() || served()) return;
  if (const Status status = Lease(); !status.ok()) End(status);
}

// The usable workers. Before the start, none until all have reported, since lanes depend on them.
StatusOr<std::vector<WorkerId>> Iteration::Workers() const {
  const auto target = request_.target() == stock_data::ANY ? v1::Attach::ANY : v1::Attach::AUTO;
  std::vector<WorkerId> workers = context_.pool.Serving(
      {target, nullptr, dataset_.needs_python(), &context_.leaving}, 0, SIZE_MAX);
  const size_t closed = std::erase_if(
      workers, [&](WorkerId id) { return !context_.pool.Find(id)->info.admits_tokenless(); });
  if (workers.empty() && closed > 0 && record_.width() == 0) {
    return Error(StatusCode::kPermissionDenied,
                 "no worker admits callers without a token; start the workers with --trust too");
  }
  const size_t silent =
      std::erase_if(workers, [&](WorkerId id) { return !context_.present.contains(id); });
  if (silent > 0 && record_.width() == 0) workers.clear();
  return workers;
}

Status Iteration::Lease() {
  const auto is_awaited = [&](const TaskGroup& group) {
    return !group.closed() && !context_.present.contains(WorkerId{group.worker()});
  };
  if (std::ranges::any_of(record_.groups(), is_awaited)) return {};
  stale_ = false;
  HR_ASSIGN_OR_RETURN(const std::vector<WorkerId> workers, Workers());
  if (workers.empty() && !std::exchange(warned_, true)) {
    context_.changes.log.push_back(absl::StrCat(
        Label(), " waits for a worker", dataset_.needs_python() ? " that runs Python" : ""));
  }
  if (record_.width() == 0) {
    if (workers.empty()) return {};
    HR_ASSIGN_OR_RETURN(const uint32_t width,
                        dataset_.CountLanes(request_, workers.size(), context_.options.lanes));
    record_.set_width(width);
    context_.changes.log.push_back(Label() + " started");
  }
  // With sharding off, each worker runs one copy. A lost worker's replacement takes over its copy.
  const size_t copies = request_.mode().policy() == stock_data::OFF ? workers.size() : 1;
  const size_t lanes = std::min<size_t>(copies, kLanesMax / record_.width()) * record_.width();
  while (std::cmp_less(record_.lanes_size(), lanes)) record_.add_lanes();

  leased_.clear();
  for (int i = 0; i < record_.lanes_size(); ++i) {
    if (!record_.lanes(i).ended()) leased_.push_back(i);
  }
  leases_.emplace(leased_.size(), context_.pool);
  for (size_t i = 0; i < leased_.size(); ++i) {
    const TaskGroup* group = Find(record_.lanes(leased_[i]).group());
    if (group) leases_->Give(i, WorkerId{group->worker()});
  }
  leases_->Balance(workers);
  FollowLeases();
  return {};
}

void Iteration::FollowLeases() {
  std::set<int64_t> needed;
  uint64_t repeats = 0;
  for (size_t i = 0; i < leased_.size(); ++i) {
    Lane& lane = *record_.mutable_lanes(leased_[i]);
    const WorkerId owner = idle() ? WorkerId::kNone : leases_->owners()[i];
    if (lane.ended() || (lane.group() == 0 && owner == WorkerId::kNone)) continue;
    if (lane.group() == 0) {
      lane.set_group(GroupAt(owner).id());
      lane.set_lease(context_.NewId());
      lane.mutable_replay()->MergeFrom(lane.next_replay());
      lane.clear_next_replay();
      repeats += lane.repeats();
      lane.clear_repeats();
    } else if (!lane.recalled() && WorkerId{Find(lane.group())->worker()} != owner) {
      lane.set_recalled(true);
    } else {
      continue;
    }
    to_tell_.try_emplace(lane.group());
    dirty_ = true;
  }
  if (repeats > 0) {
    record_.set_repeated(record_.repeated() + repeats);
    context_.repeated += repeats;
    context_.changes.log.push_back(absl::StrCat(Label(),
                                                " redelivers what was not acknowledged: at most ",
                                                repeats, " elements come twice"));
  }
  // A group without lanes must close, or a client could spend all its calls waiting there. It first
  // waits for its acknowledgements, but coordinated consumers give those by removing its task.
  for (const Lane& lane : record_.lanes()) needed.insert(lane.group());
  for (const int64_t id : OpenGroups()) {
    TaskGroup& group = *Find(id);
    if (needed.contains(id) || group.retired()) continue;
    if (coordinated() || group.deliveries().empty()) {
      Close(id);
    } else {
      group.set_retired(true);
      to_tell_.try_emplace(id);
      dirty_ = true;
    }
  }
}

Iteration::TaskGroup& Iteration::GroupAt(WorkerId worker) {
  for (const int64_t id : OpenGroups(worker)) {
    if (!Find(id)->retired()) return *Find(id);
  }
  TaskGroup& group = *record_.add_groups();
  group.set_tasks(coordinated() ? 1 : context_.options.tasks_per_worker);
  group.set_id(context_.NewId(CountTaskIds(group.tasks(), coordinated())));
  group.set_worker(static_cast<uint64_t>(worker));
  group.set_address(context_.pool.Find(worker)->info.address());
  to_tell_[group.id()] = true;
  return group;
}

std::vector<int64_t> Iteration::OpenGroups(std::optional<WorkerId> worker) const {
  std::vector<int64_t> ids;
  for (const TaskGroup& group : record_.groups()) {
    if (!group.closed() && (!worker || WorkerId{group.worker()} == *worker))
      ids.push_back(group.id());
  }
  return ids;
}

Iteration::TaskGroup* Iteration::Find(int64_t group) {
  auto& groups = *record_.mutable_groups();
  const auto before = [](const TaskGroup& each, int64_t id) { return each.id() < id; };
  const auto found = std::lower_bound(groups.begin(), groups.end(), group, before);
  return found != groups.end() && found->id() == group ? &*found : nullptr;
}

void Iteration::Close(int64_t id) {
  TaskGroup& group = *Find(id);
  gateway::AdapterMessage message;
  message.mutable_assignment()->set_group(id);
  *message.mutable_assignment()->mutable_closed() = record_.failure();
  context_.changes.send.emplace_back(WorkerId{group.worker()}, ToPacket(message));
  to_tell_.erase(id);
  group.set_closed(true);
  dirty_ = true;
  if (group.has_first_round()) return;  // Coordinated consumers must first remove its task.
  EraseIf(*record_.mutable_groups(), [&](const TaskGroup& each) { return each.id() == id; });
}

// Bounds the repeats that a lost group causes: it may have served all that it had reserved. With a
// cache, each trainer may have got those and its backlog, up to kUnreportedMax in all.
void Iteration::CountRepeats(const TaskGroup& lost) {
  std::map<std::string, uint64_t> unreported;  // By trainer.
  for (const auto& [client, number] : record_.numbers()) {
    if (!request_.cached()) break;
    const auto known = record_.trainers().find(number);
    unreported[known == record_.trainers().end() ? absl::StrCat(client) : known->second] = 0;
  }
  const auto count = [&](Lane& lane, const std::string& trainer, uint64_t elements) {
    const uint64_t given = std::min(elements, kUnreportedMax - unreported[trainer]);
    unreported[trainer] += given;
    lane.set_repeats(lane.repeats() + given);
  };
  for (const auto& [key, delivery] : lost.deliveries()) {
    const gateway::Range& range = delivery.range();
    if (!delivery.unsent() || std::cmp_greater_equal(range.lane(), record_.lanes_size())) continue;
    count(*record_.mutable_lanes(static_cast<int>(range.lane())), range.trainer(), range.count());
  }
  for (Lane& lane : *record_.mutable_lanes()) {
    if (lane.group() != lost.id()) continue;
    if (unreported.empty()) lane.set_repeats(lane.repeats() + lane.reserved());
    for (const auto& [trainer, given] : unreported) count(lane, trainer, lane.reserved());
  }
}

void Iteration::Lose(int64_t id) {
  if (over()) return;
  TaskGroup& group = *Find(id);
  CountRepeats(group);
  uint32_t deaths = 0;
  for (Lane& lane : *record_.mutable_lanes()) {
    if (lane.group() != id) continue;
    lane.clear_group();
    lane.clear_recalled();
    lane.clear_reserved();
    uint64_t replay = 0;
    for (const gateway::Range& range : lane.replay()) replay += range.count();
    // The death does not count if the replay was so long that the worker reached no new element.
    if (!request_.cached() || replay < kAheadPerLaneMax + kReservedMax)
      lane.set_deaths(lane.deaths() + 1);
    deaths = std::max(deaths, lane.deaths());
  }
  for (const auto& [key, delivery] : group.deliveries()) Redeliver(delivery, !delivery.unsent());
  group.clear_deliveries();
  group.set_partial(true);
  Close(id);
  if (deaths < kDeathsMax) return;
  End(DataError(deaths, " workers in a row died while they computed the same element"));
}

void Iteration::TellAll() {
  for (const int64_t group : OpenGroups()) to_tell_.try_emplace(group);
}

void Iteration::CloseGroups() {
  for (const int64_t group : OpenGroups()) Close(group);
}

void Iteration::End(const Status& status) {
  record_.set_finished(status.ok());
  if (!status.ok()) *record_.mutable_failure() = service::ToFault(NonRetryable(status));
  CloseGroups();
  record_.clear_lanes();
  leases_.reset();
  leased_.clear();
  context_.changes.log.push_back(Label() +
                                 (status.ok() ? " ended" : " failed: " + Message(status)));
  dirty_ = true;
}

void Iteration::SendAssignment(const TaskGroup& group, bool opens) {
  gateway::AdapterMessage message;
  gateway::Assignment& assignment = *message.mutable_assignment();
  assignment.set_group(group.id());
  if (opens) {
    gateway::Assignment::Setup& setup = *assignment.mutable_setup();
    setup.set_iteration(record_.id());
    setup.set_tasks(group.tasks());
    *setup.mutable_job() = dataset_.ToJob(request_, record_.width(), record_.seed());
    setup.set_width(record_.width());
    setup.set_consumers(request_.consumers());
    setup.set_cached(request_.cached());
  }
  for (int i = 0; i < record_.lanes_size(); ++i) {
    const Lane& lane = record_.lanes(i);
    if (lane.group() != group.id()) continue;
    gateway::Assignment::Lane& assigned = *assignment.add_lanes();
    assigned.set_number(i);
    assigned.set_lease(lane.lease());
    const uint64_t copy = i / record_.width();
    assigned.set_epoch(std::max<int64_t>(record_.repetition() - 1, 0) + (copy << kCopyShift));
    *assigned.mutable_position() = lane.position();
    assigned.set_recalled(lane.recalled());
    *assigned.mutable_replay() = lane.replay();
  }
  for (const auto& [client, number] : record_.numbers()) {
    if (coordinated() || silent_.contains(number)) continue;
    const auto trainer = record_.trainers().find(number);
    (*assignment.mutable_clients())[number] =
        trainer == record_.trainers().end() ? "" : trainer->second;
  }
  assignment.set_retired(group.retired());
  assignment.set_uneven(uneven_);
  context_.changes.send.emplace_back(
      WorkerId{group.worker()},
      ToPacket(message, opens ? dataset_.constants : std::vector<Element>()));
}

void Iteration::Flush() {
  if (coordinated() && uneven_ != rounds_.uneven()) {
    uneven_ = !uneven_;
    TellAll();
  }
  for (const auto& [group, opens] : std::exchange(to_tell_, {}))
    SendAssignment(*Find(group), opens);
  if (!std::exchange(dirty_, false)) return;
  moved_ = false;
  if (context_.options.journals) context_.changes.journal.push_back(Serialize());
}

std::string Iteration::Serialize() const {
  gateway::Record record;
  *record.mutable_iteration() = record_;
  return record.SerializeAsString();
}

}  // namespace headrace::compat::tf_data
