#include "headrace/service/dispatcher/dispatcher.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "headrace/cluster/address.h"
#include "headrace/pipeline/plan.h"
#include "headrace/proto/status.pb.h"
#include "headrace/service/dispatcher_link.h"
#include "headrace/service/placement.h"

namespace headrace::service {
namespace {

// A rank uses only part of a large pool, or connections would grow as ranks times workers. With
// 1,000 workers and 100 ranks, each rank gets 40 workers, so each worker has about 4 readers.
constexpr size_t kWorkersPerReaderMin = 32;
constexpr size_t kReadersPerWorker = 4;

constexpr double kSlowFactorMax = 1e6;
constexpr size_t kFirstMessageBytesMax = 16 << 10;

// Acknowledges a Leave.
Status Left() { return Error(StatusCode::kOutOfRange, "it has left"); }

}  // namespace

Status Dispatcher::Recover(const Records& records, TimePoint now) {
  HR_RETURN_IF_ERROR(assigner_.Recover(records, now));
  monitor_.OnRecovered(assigner_.DisconnectedJobs().size());
  return {};
}

void Dispatcher::Describe(v1::PoolStatus& status) const {
  monitor_.Describe(assigner_.DisconnectedJobs(),
                    std::bind_front(&SplitAssigner::RepeatedIn, &assigner_), status);
  status.set_repeated(static_cast<double>(assigner_.repeated()));
}

Decision Dispatcher::OnPacket(LinkId link, const v1::Header& header, TimePoint now) {
  Decision decision;
  if (const Status status = Handle(link, header, now, decision); !status.ok()) {
    decision.immediate.close.emplace_back(link, status);
  }
  return ForgetClosed(std::move(decision), now);
}

Status Dispatcher::Handle(LinkId link, const v1::Header& header, TimePoint now,
                          Decision& decision) {
  const auto unexpected = [&] {
    return InvalidArgument("the dispatcher did not expect message ", header.kind_case());
  };
  const auto heard = last_heard_.find(link);
  if (heard == last_heard_.end()) {
    if (header.ByteSizeLong() > kFirstMessageBytesMax)
      return InvalidArgument("a greeting is too long");
    if (header.has_join()) return Join(link, header.join(), now, decision);
    if (header.has_attach()) return Attach(link, header.attach(), now, decision);
    return header.has_heartbeat() ? Status() : unexpected();  // A heartbeat may follow a Leave.
  }
  heard->second = now;
  if (header.has_heartbeat()) {
    OnHeartbeat(link, header.heartbeat(), decision.immediate);
    return {};
  }
  const auto reader = readers_.find(link);
  if (reader == readers_.end()) return unexpected();
  if (header.has_claim()) {
    assigner_.Claim(link, header.claim(), now, decision);
    return {};
  }
  Job& job = jobs_.at(reader->second.attach.job_id());
  if (header.has_leave()) {
    assigner_.Leave(link, header.leave(), now, decision);
    rank_liveness_.Leave(link, &header.leave(), now, decision.immediate);
    decision.after_sync.close.emplace_back(link, Left());
  } else if (header.has_exclude_worker()) {
    if (pool_.Find(WorkerId{header.exclude_worker()}))
      job.excluded.insert(WorkerId{header.exclude_worker()});
    job.stale = true;
  } else if (header.has_straggler() && header.straggler().factor() >= 1) {
    const WorkerId worker{header.straggler().worker()};
    const double factor = std::min<double>(header.straggler().factor(), kSlowFactorMax);
    if (pool_.Find(worker)) job.leases.Penalize(worker, factor, now);
    job.stale = true;
  } else {
    return unexpected();
  }
  return {};
}

void Dispatcher::OnHeartbeat(LinkId link, const v1::Heartbeat& heartbeat, Effects& effects) {
  if (heartbeat.has_work() && workers_.contains(link)) {
    return monitor_.OnWork(workers_.at(link), heartbeat.work());
  }
  v1::Heartbeat answer;
  if (heartbeat.has_report() && readers_.contains(link)) {
    *answer.mutable_findings() = monitor_.OnReaderReport(link, heartbeat.report());
  }
  if (!heartbeat.last()) *effects.Send(link).header.mutable_heartbeat() = std::move(answer);
}

Decision Dispatcher::OnClosed(LinkId link, TimePoint now) {
  Decision decision;
  Forget(link, "its connection closed", now, decision.immediate);
  return decision;
}

Decision Dispatcher::OnTick(TimePoint now) {
  Decision decision;
  for (const auto& [link, heard] : last_heard_) {
    if (now - heard <= options_.worker_timeout) continue;
    decision.immediate.close.emplace_back(link, Silence(options_.worker_timeout));
  }
  assigner_.OnTick(now, decision);
  decision = ForgetClosed(std::move(decision), now);
  rank_liveness_.OnTick(now, decision.immediate);
  monitor_.OnTick(now);
  for (auto& [id, job] : jobs_) {
    job.stale |= job.leases.ExpirePenalties(now);
    if (!std::exchange(job.stale, false)) continue;
    Lease(job);
    for (LinkId reader : job.readers) Route(job, reader, decision.immediate);
  }
  return decision;
}

Decision Dispatcher::ForgetClosed(Decision decision, TimePoint now) {
  for (const Effects* effects : {&decision.immediate, &decision.after_sync}) {
    for (const auto& [link, reason] : effects->close) {
      Forget(link, Message(reason), now, decision.immediate);
      // Drop the link's other packets, since the reason for a close is sent only on an idle link.
      std::erase_if(decision.immediate.send,
                    [closed = link](const auto& entry) { return entry.first == closed; });
    }
  }
  return decision;
}

void Dispatcher::Welcome(LinkId link, TimePoint now, Effects& effects) {
  last_heard_[link] = now;
  v1::Welcome& welcome = *effects.Send(link).header.mutable_welcome();
  welcome.set_timeout_ms(options_.worker_timeout / std::chrono::milliseconds(1));
  welcome.set_report_ms(monitor_.ReportInterval() / std::chrono::milliseconds(1));
}

Status Dispatcher::Join(LinkId link, const v1::WorkerInfo& info, TimePoint now,
                        Decision& decision) {
  if (info.id() == 0) return InvalidArgument("a worker needs an id");
  HR_RETURN_IF_ERROR(Address::Parse(info.address()).status());
  HR_RETURN_IF_ERROR(CheckWorker(info, options_.mode));
  Effects& effects = decision.immediate;
  if (const WorkerPool::Worker* earlier = pool_.Find(WorkerId{info.id()})) {
    effects.close.emplace_back(earlier->link, Unavailable("it connected again"));
    Forget(earlier->link, "it connected again", now, effects);
  }
  pool_.Add(info, link);
  monitor_.OnJoin(info);
  workers_[link] = WorkerId{info.id()};
  for (auto& [id, job] : jobs_) job.stale = true;
  const std::string tags = absl::StrJoin(info.tags(), ", ");
  effects.log.push_back(
      absl::StrCat("worker ", info.address(), " joined", tags.empty() ? "" : ", tagged ", tags));
  Welcome(link, now, effects);
  return {};
}

Status Dispatcher::Attach(LinkId link, const v1::Attach& attach, TimePoint now,
                          Decision& decision) {
  if (attach.lanes() > kLanesMax) return InvalidArgument("a job has at most ", kLanesMax, " lanes");
  if (attach.rank() >= attach.world_size()) return InvalidArgument("the rank is out of range");
  if (rank_liveness_.HasLeft(attach)) return Left();
  HR_ASSIGN_OR_RETURN(const v1::Attach::Target target, ResolveTarget(attach, options_.mode));
  auto [entry, is_new] = jobs_.try_emplace(attach.job_id(), attach, pool_);
  Job& job = entry->second;
  if (job.leases.owners().size() != attach.lanes()) {
    return InvalidArgument(JobLabel(attach.job_id()), " has ", job.leases.owners().size(),
                           " lanes, not ", attach.lanes());
  }
  job.readers.insert(link);
  job.stale |= !is_new;
  readers_[link].attach = attach;
  readers_[link].attach.set_target(target);
  monitor_.OnAttach(link, attach, now);
  if (is_new) {
    Lease(job);
    decision.immediate.log.push_back(JobLabel(attach.job_id()) + " started");
  }
  Welcome(link, now, decision.immediate);
  Route(job, link, decision.immediate);
  if (attach.has_coordinated()) rank_liveness_.Join(link, attach, decision.immediate);
  if (attach.has_consumer_info()) assigner_.AddConsumer(link, attach, now, decision);
  return {};
}

void Dispatcher::Forget(LinkId link, const std::string& why, TimePoint now, Effects& effects) {
  last_heard_.erase(link);
  if (const auto reader = readers_.extract(link)) {
    assigner_.OnClosed(link, now);
    monitor_.OnReaderLeft(link, reader.mapped().attach);
    rank_liveness_.Leave(link, nullptr, now, effects);
    const std::string& id = reader.mapped().attach.job_id();
    Job& job = jobs_.at(id);
    job.readers.erase(link);
    job.stale = true;
    if (!job.readers.empty()) return;
    effects.log.push_back(JobLabel(id) + " ended");
    jobs_.erase(id);
  } else if (const auto node = workers_.extract(link)) {
    const WorkerId worker = node.mapped();
    effects.log.push_back("worker " + pool_.Find(worker)->info.address() + " left: " + why);
    for (auto& [id, job] : jobs_) {
      job.leases.Revoke(worker);
      job.stale = true;
    }
    pool_.Remove(worker);
    monitor_.OnWorkerLeft(worker);
  }
}

// A lane is leased only to a worker that all of the job's readers may use. If there is no such
// worker, each reader chooses one of its own.
void Dispatcher::Lease(Job& job) {
  if (job.leases.owners().empty()) return;
  WorkerPool::Filter all{.host_id = &readers_.at(*job.readers.begin()).attach.host_id(),
                         .needs_python = job.needs_python,
                         .excluded = &job.excluded};
  for (LinkId link : job.readers) {
    const v1::Attach& reader = readers_.at(link).attach;
    if (all.host_id && *all.host_id != reader.host_id()) all.host_id = nullptr;
    if (all.target != v1::Attach::LOCAL && reader.target() != v1::Attach::ANY) {
      all.target = reader.target();
    }
  }
  job.leases.Balance(pool_.Serving(all, 0, SIZE_MAX));
  if (job.leases.owners() == job.owners) return;
  job.owners = job.leases.owners();
  job.holders = {job.owners.begin(), job.owners.end()};
  ++job.owners_version;
}

void Dispatcher::Route(const Job& job, LinkId link, Effects& effects) {
  Reader& reader = readers_.at(link);
  const v1::Attach& attach = reader.attach;
  const WorkerPool::Filter filter{attach.target(), &attach.host_id(), job.needs_python,
                                  &job.excluded};
  const size_t ranks =
      std::max<size_t>(attach.world_size(), attach.has_consumer_info() ? job.readers.size() : 1);
  const size_t share = std::max(kWorkersPerReaderMin, kReadersPerWorker * pool_.size() / ranks);
  const uint64_t start = attach.world_size() > 1 ? UINT64_MAX / attach.world_size() * attach.rank()
                                                 : Scramble(static_cast<uint64_t>(link));
  std::vector<WorkerId> workers =
      pool_.Serving(filter, start, attach.needs_all_workers() ? SIZE_MAX : share);

  // Until the next tick, a lease may name a worker that a new reader cannot use.
  std::set<WorkerId> unusable;
  for (WorkerId holder : job.holders) {
    const WorkerPool::Worker* worker = pool_.Find(holder);
    if (worker && (worker->info.host_id() == attach.host_id() ||
                   ServesOtherHosts(worker->info, attach.target()))) {
      workers.push_back(holder);
    } else {
      unusable.insert(holder);
    }
  }
  std::ranges::sort(workers);
  workers.erase(std::unique(workers.begin(), workers.end()), workers.end());
  const bool has_owners =
      reader.owners_version == job.owners_version && unusable == reader.unusable;
  if (!workers.empty() && workers == reader.workers && has_owners) return;

  v1::Routes& routes = *effects.Send(link).header.mutable_routes();
  for (WorkerId id : workers) {
    if (!std::ranges::binary_search(reader.workers, id)) *routes.add_added() = pool_.Find(id)->info;
  }
  for (WorkerId id : reader.workers) {
    if (!std::ranges::binary_search(workers, id)) routes.add_removed(static_cast<uint64_t>(id));
  }
  for (WorkerId owner : job.owners) {
    routes.add_lane_owners(unusable.contains(owner) ? 0 : static_cast<uint64_t>(owner));
  }
  routes.set_pool_size(pool_.size());
  routes.set_out_of_reach(pool_.OutOfReach(filter));
  reader.workers = std::move(workers);
  reader.owners_version = job.owners_version;
  reader.unusable = std::move(unusable);
}

}  // namespace headrace::service
