#include "headrace/compat/tf_data/gateway/gateway.h"

#include <algorithm>

#include "headrace/proto/status.pb.h"

namespace headrace::compat::tf_data {
namespace {

using service::WorkerId;

// How often progress is journaled, and unused clients, iterations and jobs are dropped.
constexpr Duration kMaintenanceInterval = std::chrono::seconds(1);
// A client sends its first heartbeat only when its first element is asked for.
constexpr Duration kFirstHeartbeatWait = std::chrono::hours(24);
constexpr int kFinishedMax = 1 << 10;
constexpr uint64_t kFirstIdMax = uint64_t{1} << 52;

Status TooMany(size_t limit, const char* what) {
  return Error(StatusCode::kResourceExhausted, "the dispatcher holds ", limit, " tf.data ", what,
               ", which is its limit; unused ones are dropped after --job-timeout");
}

const char* Difference(const stock_data::JobRequest& one, const stock_data::JobRequest& other) {
  if (one.mode().policy() != other.mode().policy()) return "processing_mode";
  if (one.cached() != other.cached()) return "cross_trainer_cache";
  if (one.target() != other.target()) return "target_workers";
  return one.consumers() != other.consumers() ? "num_consumers" : nullptr;
}

std::string RecordOf(const gateway::Job& job) {
  gateway::Record record;
  *record.mutable_job() = job;
  return record.SerializeAsString();
}

std::string RecordOfLastId(int64_t id) {
  gateway::Record record;
  record.set_last_id(id);
  return record.SerializeAsString();
}

int64_t IdOf(const gateway::Record& record) {
  return std::max({record.dataset().id(), record.job().id(), record.iteration().id()});
}

}  // namespace

Gateway::Gateway(const GatewayOptions& options, service::WorkerPool& pool, uint64_t seed)
    : context_{options, pool}, random_(seed) {
  saved_last_id_ = context_.last_id = static_cast<int64_t>(random_.Below(kFirstIdMax));
  pool.SetOnLeaving([this](WorkerId worker) { OnLost(worker); });
}

Gateway::~Gateway() { context_.pool.SetOnLeaving(nullptr); }

Status Gateway::Recover(const Records& records, TimePoint now) {
  std::map<int64_t, gateway::Record> latest;  // By id. A record refers only to lower ids.
  for (const std::string& bytes : records) {
    gateway::Record record;
    if (!record.ParseFromString(bytes)) return DataError("a record cannot be read");
    if (record.has_last_id()) {
      saved_last_id_ = context_.last_id = record.last_id();
    } else if (record.has_dropped()) {
      latest.erase(record.dropped());
    } else {
      const int64_t id = IdOf(record);
      latest[id] = std::move(record);
    }
  }
  for (auto& [id, record] : latest) HR_RETURN_IF_ERROR(Restore(std::move(record), now));
  workers_due_ = now + context_.options.worker_timeout;
  return {};
}

Status Gateway::Restore(gateway::Record record, TimePoint now) {
  const int64_t id = IdOf(record);
  if (record.has_dataset()) {
    HR_ASSIGN_OR_RETURN(Dataset dataset, Dataset::Restore(std::move(*record.mutable_dataset())));
    catalog_.Restore(std::move(dataset), now);
  } else if (record.has_job()) {
    const Dataset* dataset = catalog_.Hold(record.job().dataset());
    if (!dataset) return DataError("a job has no dataset");
    if (record.job().request().has_name()) named_jobs_[record.job().request().name()] = id;
    jobs_[id] = {.record = record.job(), .dataset = dataset, .used = now};
  } else {
    const gateway::Iteration& iteration = record.iteration();
    const auto job = jobs_.find(iteration.job());
    if (job == jobs_.end()) return DataError("an iteration has no job");
    const auto has_number = [&](int64_t client) { return iteration.numbers().contains(client); };
    if (!std::ranges::all_of(iteration.clients(), has_number)) {
      return DataError("a client has no number");
    }
    job->second.iterations[iteration.repetition()] = id;
    const Duration wait = iteration.listed() ? context_.options.job_timeout : kFirstHeartbeatWait;
    for (const int64_t client : iteration.clients()) clients_[client] = {id, now + wait};
    if (!iteration.clients().empty()) ++jobs_started_;
    iterations_.try_emplace(id, iteration, job->second.record.request(), *job->second.dataset,
                            context_, now);
  }
  return {};
}

Records Gateway::Snapshot() const {
  Records records = {RecordOfLastId(context_.last_id)};
  catalog_.Snapshot(records);
  for (const auto& [id, job] : jobs_) records.push_back(RecordOf(job.record));
  for (const auto& [id, iteration] : iterations_) records.push_back(iteration.Serialize());
  return records;
}

Status Gateway::Check(const stock_data::JobRequest& request, const Dataset& dataset) const {
  if (!stock_data::Policy_IsValid(request.mode().policy())) {
    return InvalidArgument("sharding policy ", request.mode().policy(), " is unknown");
  }
  if (request.target() == stock_data::LOCAL) {
    return InvalidArgument(
        "no worker runs inside a TensorFlow process, so target_workers cannot "
        "be LOCAL; use AUTO or ANY");
  }
  if (request.target() != stock_data::ANY && context_.options.mode == v1::COLOCATED) {
    return InvalidArgument(
        "a TensorFlow client cannot tell which workers are on its host, so "
        "--deployment-mode colocated needs target_workers=\"ANY\"");
  }
  if (request.has_consumers()) {
    if (request.consumers() < 1 || request.consumers() > kConsumersMax || request.cached()) {
      return InvalidArgument("coordinated reads take from 1 to ", kConsumersMax,
                             " consumers, and no cross-trainer cache");
    }
    if (dataset.record.metadata().cardinality() >= 0) {
      return Error(StatusCode::kFailedPrecondition,
                   "coordinated reads need an infinite dataset; add repeat()");
    }
  }
  return dataset.CountLanes(request, 1, 0).status();
}

// Each trainer registers its own copy of a dataset, so a job's clients may name different datasets.
StatusOr<int64_t> Gateway::OpenJob(stock_data::JobRequest request, TimePoint now) {
  if (request.name().empty()) request.clear_name();
  HR_ASSIGN_OR_RETURN(const Dataset* dataset, catalog_.Find(request.dataset(), now));
  HR_RETURN_IF_ERROR(Check(request, *dataset));
  if (const auto named = named_jobs_.find(request.name()); named != named_jobs_.end()) {
    Job& job = jobs_.at(named->second);
    if (const char* what = Difference(job.record.request(), request)) {
      return InvalidArgument("the job ", Quoted(request.name()), " exists with another ", what,
                             "; use the same, or another job_name");
    }
    job.used = now;
    return named->second;
  }
  if (jobs_.size() >= kJobsMax) return TooMany(kJobsMax, "jobs");
  const int64_t id = context_.NewId();
  gateway::Record record;
  record.mutable_job()->set_id(id);
  record.mutable_job()->set_dataset(dataset->record.id());
  *record.mutable_job()->mutable_request() = std::move(request);
  HR_RETURN_IF_ERROR(Restore(std::move(record), now));
  Save(jobs_.at(id));
  return id;
}

StatusOr<int64_t> Gateway::Join(const stock_data::IterationRequest& request, TimePoint now) {
  const auto found = jobs_.find(request.job());
  if (found == jobs_.end()) return Forgotten("job");
  if (clients_.size() >= kClientsMax) return TooMany(kClientsMax, "clients");
  Job& job = found->second;
  if (!job.iterations.contains(request.repetition())) {
    if (iterations_.size() >= kIterationsMax && !DropAbandoned(now)) {
      return TooMany(kIterationsMax, "iterations");
    }
    gateway::Record record;
    gateway::Iteration& iteration = *record.mutable_iteration();
    iteration.set_id(context_.NewId());
    iteration.set_job(request.job());
    iteration.set_repetition(request.repetition());
    iteration.set_seed(random_.Next());
    iteration.set_finished(std::ranges::count(job.record.finished(), request.repetition()) > 0);
    HR_RETURN_IF_ERROR(Restore(std::move(record), now));
  }
  if (iterations_.at(job.iterations.at(request.repetition())).record().next_number() >=
      kClientNumbers) {
    return Error(StatusCode::kResourceExhausted, "the epoch has had ", kClientNumbers,
                 " clients, which is the limit; use another job_name");
  }
  const int64_t client = context_.NewId();
  clients_[client] = {job.iterations.at(request.repetition()), now + kFirstHeartbeatWait};
  Iteration& iteration = Touch(clients_[client].iteration);
  if (iteration.record().clients().empty()) ++jobs_started_;
  iteration.AddClient(client);
  return client;
}

StatusOr<stock_data::HeartbeatResponse> Gateway::OnHeartbeat(
    const stock_data::HeartbeatRequest& request, TimePoint now) {
  const auto client = clients_.find(request.client());
  if (client == clients_.end()) return Forgotten("iterator");
  client->second.due = now + context_.options.job_timeout;
  return Touch(client->second.iteration).OnHeartbeat(request, now);
}

bool Gateway::OnRemoval(const stock_data::RemovalRequest& request) {
  for (auto& [id, iteration] : iterations_) {
    if (const std::optional<bool> removed = iteration.OnRemoval(request)) {
      touched_.insert(id);
      return *removed;
    }
  }
  return true;
}

void Gateway::Release(int64_t client, TimePoint now) {
  const auto node = clients_.extract(client);
  if (!node) return;
  const int64_t id = node.mapped().iteration;
  Iteration& iteration = Touch(id);
  iteration.RemoveClient(client, now);
  const gateway::Iteration& record = iteration.record();
  if (!record.clients().empty()) return;
  const bool is_named = jobs_.at(record.job()).record.request().has_name();
  if (!is_named || record.finished() || record.has_failure()) DropIteration(id, now);
}

service::DispatcherAdapter::Jobs Gateway::CountJobs() const {
  const auto running = std::ranges::count_if(
      iterations_, [](const auto& entry) { return !entry.second.record().clients().empty(); });
  return {.running = static_cast<uint32_t>(running), .started = jobs_started_};
}

void Gateway::Describe(v1::PoolStatus& status) const {
  status.set_repeated(status.repeated() + static_cast<double>(context_.repeated));
  for (const auto& [id, iteration] : iterations_) {
    const gateway::Iteration& record = iteration.record();
    if (record.clients().empty()) continue;
    v1::JobStatus& job = *status.add_tf_data();
    job.set_id(absl::StrCat(id));
    job.set_name(jobs_.at(record.job()).record.request().name());
    job.set_repeated(static_cast<double>(record.repeated()));
  }
}

gateway::ReportAck Gateway::OnReport(WorkerId worker, const gateway::Report& report) {
  gateway::ReportAck ack;
  if (report.first()) {
    context_.present.insert(worker);
    std::set<int64_t> groups(report.groups().begin(), report.groups().end());
    for (auto& [id, iteration] : iterations_) Touch(id).OnFirstReport(worker, groups);
    ack.mutable_unknown_groups()->Assign(groups.begin(), groups.end());
  }
  if (report.leaving() && context_.leaving.insert(worker).second) {
    for (auto& [id, iteration] : iterations_) iteration.OnPoolChanged();
  }
  for (const gateway::RoundSkip& proposal : report.proposals()) {
    for (auto& [id, iteration] : iterations_) {
      if (std::optional<gateway::RoundSkip> skip = iteration.OnProposal(proposal)) {
        touched_.insert(id);
        *ack.add_skips() = *std::move(skip);
      }
    }
  }
  for (const gateway::Report::DeliveryChanges& changes : report.changes()) {
    if (iterations_.contains(changes.iteration()))
      Touch(changes.iteration()).OnDeliveryChanges(changes);
  }
  for (const gateway::Report::LaneUpdate& update : report.updates()) {
    if (iterations_.contains(update.iteration())) Touch(update.iteration()).OnLaneUpdate(update);
  }
  return ack;
}

void Gateway::OnLost(WorkerId worker) {
  context_.present.erase(worker);
  context_.leaving.erase(worker);
  for (auto& [id, iteration] : iterations_) Touch(id).OnLost(worker);
}

void Gateway::OnTick(TimePoint now) {
  if (workers_due_ && now > *workers_due_) {
    workers_due_.reset();
    for (auto& [id, iteration] : iterations_) iteration.LoseAbsent();
  }
  const bool is_due = now >= next_maintenance_;
  if (is_due) {
    next_maintenance_ = now + kMaintenanceInterval;
    Collect(now);
  }
  for (auto& [id, iteration] : iterations_) Touch(id).Maintain(/*saves=*/is_due);
}

void Gateway::Collect(TimePoint now) {
  const Duration timeout = context_.options.job_timeout;
  for (auto next = clients_.begin(); next != clients_.end();) {
    const auto [id, client] = *next++;
    if (now > client.due) Release(id, now);
  }
  for (auto next = iterations_.begin(); next != iterations_.end();) {
    const auto& [id, iteration] = *next++;
    if (iteration.unused_since() < now - timeout) DropIteration(id, iteration.unused_since());
  }
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    const auto& [id, job] = *next++;
    if (job.iterations.empty() && now - job.used > timeout) DropJob(id, now);
  }
}

bool Gateway::DropAbandoned(TimePoint now) {
  const auto by_last_use = [](const auto& entry) { return entry.second.unused_since(); };
  const auto oldest = std::ranges::min_element(iterations_, {}, by_last_use);
  if (by_last_use(*oldest) == TimePoint::max()) return false;
  DropIteration(oldest->first, now);
  return true;
}

void Gateway::DropIteration(int64_t id, TimePoint now) {
  Iteration& iteration = iterations_.at(id);
  Job& job = jobs_.at(iteration.record().job());
  const int64_t repetition = iteration.record().repetition();
  auto& finished = *job.record.mutable_finished();
  if (iteration.record().finished() && std::ranges::count(finished, repetition) == 0) {
    if (finished.size() == kFinishedMax) finished.erase(finished.begin());
    finished.Add(repetition);
    Save(job);
  }
  iteration.CloseGroups();
  iterations_.erase(id);
  touched_.erase(id);
  context_.changes.journal.push_back(Dropped(id));
  job.iterations.erase(repetition);
  job.used = std::max(job.used, now);
  if (job.iterations.empty() && !job.record.request().has_name()) DropJob(job.record.id(), now);
}

void Gateway::DropJob(int64_t id, TimePoint now) {
  const auto node = jobs_.extract(id);
  const gateway::Job& job = node.mapped().record;
  named_jobs_.erase(job.request().name());
  context_.changes.journal.push_back(Dropped(id));
  context_.changes.log.push_back(
      absl::StrCat("forgot tf.data job ",
                   job.request().has_name() ? Quoted(job.request().name()) : absl::StrCat(id)));
  catalog_.Release(job.dataset(), now);
}

Status Gateway::Forgotten(const char* what) const {
  return Error(
      StatusCode::kNotFound, "the dispatcher does not know this ", what,
      ": it was silent for longer than --job-timeout",
      context_.options.journals ? "" : ", or the dispatcher restarted without --state-dir");
}

Iteration& Gateway::Touch(int64_t iteration) {
  touched_.insert(iteration);
  return iterations_.at(iteration);
}

void Gateway::Save(const Job& job) { context_.changes.journal.push_back(RecordOf(job.record)); }

Changes Gateway::TakeChanges() {
  for (const int64_t id : std::exchange(touched_, {})) iterations_.at(id).Flush();
  if (std::exchange(saved_last_id_, context_.last_id) != context_.last_id) {
    context_.changes.journal.push_back(RecordOfLastId(context_.last_id));
  }
  return std::exchange(context_.changes, {});
}

}  // namespace headrace::compat::tf_data
