#include "headrace/data/dispatcher/dispatcher.h"

#include <algorithm>
#include <tuple>

#include "headrace/pipeline/plan.h"
#include "headrace/rpc/address.h"

namespace headrace::data {
namespace {

constexpr int kHeartbeatsPerTimeout = 4;

}  // namespace

Effects Dispatcher::OnPacket(LinkId link, const v1::Header& header, TimePoint now) {
  Effects effects;
  const auto worker = workers_.find(link);
  const bool is_new = worker == workers_.end() && !readers_.contains(link);
  Status status;
  if (header.has_heartbeat() && worker != workers_.end()) {
    worker->second.last_heard = now;
  } else if (header.has_join() && is_new) {
    status = Join(link, header.join(), now, effects);
  } else if (header.has_attach() && is_new) {
    status = Attach(link, header.attach(), effects);
  } else if (header.has_shun() && readers_.contains(link)) {
    Shun(jobs_.at(readers_.at(link)), header.shun(), effects);
  } else {
    status = InvalidArgument("the dispatcher did not expect message ", header.kind_case());
  }
  if (!status.ok()) Expel(link, status, effects);
  return effects;
}

Effects Dispatcher::OnClosed(LinkId link) {
  Effects effects;
  Forget(link, "its connection closed", effects);
  return effects;
}

Effects Dispatcher::OnTick(TimePoint now) {
  std::vector<LinkId> silent;
  for (const auto& [link, worker] : workers_) {
    if (now - worker.last_heard > options_.worker_timeout) silent.push_back(link);
  }
  Effects effects;
  for (LinkId link : silent) {
    Expel(link, Unavailable("no heartbeat for ", Seconds(options_.worker_timeout), " s"), effects);
  }
  return effects;
}

Status Dispatcher::Join(LinkId link, const v1::WorkerInfo& info, TimePoint now, Effects& effects) {
  if (info.id() == 0) return InvalidArgument("a worker needs an id");
  HR_RETURN_IF_ERROR(rpc::Address::Parse(info.address()).status());
  const auto earlier = std::ranges::find_if(
      workers_, [&](const auto& entry) { return entry.second.info.id() == info.id(); });
  if (earlier != workers_.end()) Expel(earlier->first, Unavailable("it connected again"), effects);

  const Worker& worker = workers_[link] = {.info = info, .last_heard = now};
  effects.log.push_back("worker " + info.address() + " joined");
  const auto interval = options_.worker_timeout / kHeartbeatsPerTimeout;
  effects.Send(link).header.mutable_welcome()->set_heartbeat_interval_ms(
      std::chrono::duration_cast<std::chrono::milliseconds>(interval).count());
  for (auto& [id, job] : jobs_) {
    v1::Routes change;
    if (job.Suits(worker)) *change.add_added() = info;
    Announce(job, change, effects);
  }
  return {};
}

Status Dispatcher::Attach(LinkId link, const v1::Attach& attach, Effects& effects) {
  if (attach.lanes() > kLanesMax) return InvalidArgument("a job has at most ", kLanesMax, " lanes");
  auto [entry, is_new] = jobs_.try_emplace(attach.job_id());
  Job& job = entry->second;
  if (is_new) {
    job.needs_python = attach.needs_python();
    job.owners.resize(attach.lanes(), LinkId::kNone);
    Balance(job);
    effects.log.push_back(JobLabel(attach.job_id()) + " started");
  } else if (job.owners.size() != attach.lanes()) {
    return InvalidArgument(JobLabel(attach.job_id()), " has ", job.owners.size(), " lanes, not ",
                           attach.lanes());
  }
  job.readers.insert(link);
  readers_[link] = attach.job_id();

  v1::Routes all;
  for (const auto& [worker_link, worker] : workers_) {
    if (job.Suits(worker)) *all.add_added() = worker.info;
  }
  *effects.Send(link).header.mutable_routes() = WithLeases(job, std::move(all));
  return {};
}

void Dispatcher::Shun(Job& job, uint64_t worker_id, Effects& effects) {
  for (const auto& [link, worker] : workers_) {
    if (worker.info.id() != worker_id || !job.shunned.insert(worker_id).second) continue;
    for (LinkId& owner : job.owners) {
      if (owner == link) Lease(owner, LinkId::kNone);
    }
    v1::Routes change;
    change.add_removed(worker_id);
    Announce(job, change, effects);
  }
}

void Dispatcher::Expel(LinkId link, const Status& reason, Effects& effects) {
  effects.close.emplace_back(link, reason);
  Forget(link, Message(reason), effects);
}

void Dispatcher::Forget(LinkId link, const std::string& why, Effects& effects) {
  if (const auto reader = readers_.extract(link)) {
    Job& job = jobs_.at(reader.mapped());
    job.readers.erase(link);
    if (!job.readers.empty()) return;
    for (LinkId& owner : job.owners) Lease(owner, LinkId::kNone);
    effects.log.push_back(JobLabel(reader.mapped()) + " ended");
    jobs_.erase(reader.mapped());
  } else if (const auto node = workers_.extract(link)) {
    const Worker& worker = node.mapped();
    effects.log.push_back("worker " + worker.info.address() + " left: " + why);
    for (auto& [id, job] : jobs_) {
      std::ranges::replace(job.owners, link, LinkId::kNone);
      v1::Routes change;
      if (job.Suits(worker)) change.add_removed(worker.info.id());
      Announce(job, change, effects);
    }
  }
}

void Dispatcher::Lease(LinkId& owner, LinkId worker) {
  if (owner != LinkId::kNone) --workers_.at(owner).lanes;
  owner = worker;
  if (owner != LinkId::kNone) ++workers_.at(owner).lanes;
}

// Evens out the job's lanes with the fewest moves, since a moved lane reads its window again.
void Dispatcher::Balance(Job& job) {
  if (job.owners.empty()) return;
  std::map<LinkId, size_t> held;
  for (const auto& [link, worker] : workers_) {
    if (job.Suits(worker)) held[link] = 0;
  }
  if (held.empty()) return;
  for (LinkId owner : job.owners) {
    if (owner != LinkId::kNone) ++held[owner];
  }
  const auto load = [&](const auto& entry) {
    return std::tuple(entry.second, workers_.at(entry.first).lanes);
  };
  while (true) {
    auto& [lightest, fewest] = *std::ranges::min_element(held, {}, load);
    auto lane = std::ranges::find(job.owners, LinkId::kNone);
    if (lane == job.owners.end()) {
      auto& [heaviest, most] = *std::ranges::max_element(held, {}, load);
      if (most <= fewest + 1) return;
      lane = std::ranges::find(job.owners, heaviest);
      --most;
    }
    Lease(*lane, lightest);
    ++fewest;
  }
}

v1::Routes Dispatcher::WithLeases(const Job& job, v1::Routes routes) const {
  for (LinkId owner : job.owners) {
    routes.add_lane_owners(owner == LinkId::kNone ? 0 : workers_.at(owner).info.id());
  }
  routes.set_unsuitable_workers(
      std::ranges::count_if(workers_, [&](const auto& entry) { return !job.Suits(entry.second); }));
  return routes;
}

void Dispatcher::Announce(Job& job, const v1::Routes& change, Effects& effects) {
  Balance(job);
  const v1::Routes routes = WithLeases(job, change);
  for (LinkId reader : job.readers) *effects.Send(reader).header.mutable_routes() = routes;
}

}  // namespace headrace::data
