#pragma once

#include <map>
#include <optional>
#include <set>

#include "headrace/compat/tf_data/gateway/catalog.h"
#include "headrace/compat/tf_data/gateway/iteration.h"
#include "headrace/service/adapter.h"

namespace headrace::compat::tf_data {

// The version of the journal's records, which are in data_gateway.proto.
inline constexpr int kJournalVersion = 3;
// Converts a journal of version 1 to kJournalVersion.
StatusOr<Records> UpgradeJournal(const Records& records);

// Answers stock tf.data clients as TensorFlow's dispatcher would. A pure state machine. It holds
// only TensorFlow's concepts, and leases lanes from the pool of Headrace's dispatcher.
//
// A **job** reads a dataset under a sharding policy. Each repetition (epoch) of a job is an
// **iteration**, which its **clients** share. The lanes of one iteration on one worker form a
// **task group**. A client sees a group as several tasks of its own, so that it can have several
// calls in flight. Each of those tasks gives elements from all of the group's lanes.
//
// Call TakeChanges after any other method, and answer the client only once the changes are durable.
class Gateway {
 public:
  static constexpr size_t kJobsMax = 1 << 14;
  static constexpr size_t kIterationsMax = 1 << 10;
  static constexpr size_t kClientsMax = 1 << 16;
  static constexpr int64_t kConsumersMax = 1 << 12;

  // Borrows `pool`, and sets its OnLeaving. `seed` must differ in each run, since ids come from it.
  Gateway(const GatewayOptions& options, service::WorkerPool& pool, uint64_t seed);
  Gateway(const Gateway&) = delete;
  ~Gateway();

  Status Recover(const Records& records, TimePoint now);
  Records Snapshot() const;

  Catalog& catalog() { return catalog_; }
  // OpenJob returns the job's id, and Join the new client's.
  StatusOr<int64_t> OpenJob(stock_data::JobRequest request, TimePoint now);
  StatusOr<int64_t> Join(const stock_data::IterationRequest& request, TimePoint now);
  StatusOr<stock_data::HeartbeatResponse> OnHeartbeat(const stock_data::HeartbeatRequest& request,
                                                      TimePoint now);
  bool OnRemoval(const stock_data::RemovalRequest& request);
  void Release(int64_t client, TimePoint now);
  // In the pool's statistics, an iteration counts as a running job while it has a client.
  service::DispatcherAdapter::Jobs CountJobs() const;
  // Adds those iterations, and their counts of repeated elements.
  void Describe(v1::PoolStatus& status) const;

  // The ack may be sent at once, unless the report returns deliveries, which need the journal.
  gateway::ReportAck OnReport(service::WorkerId worker, const gateway::Report& report);
  void OnTick(TimePoint now);

  Changes TakeChanges();

 private:
  struct Job {
    gateway::Job record;
    const Dataset* dataset = nullptr;
    std::map<int64_t, int64_t> iterations;  // By repetition.
    TimePoint used;
  };

  struct Client {
    int64_t iteration = 0;
    TimePoint due;  // The client is released unless it sends a heartbeat by then.
  };

  Status Restore(gateway::Record record, TimePoint now);
  Status Check(const stock_data::JobRequest& request, const Dataset& dataset) const;
  Status Forgotten(const char* what) const;
  Iteration& Touch(int64_t iteration);
  void Save(const Job& job);
  void OnLost(service::WorkerId worker);
  void Collect(TimePoint now);
  // Drops the iteration that has had no client for longest, if any. Its job is named, and so stays.
  bool DropAbandoned(TimePoint now);
  void DropIteration(int64_t id, TimePoint now);
  void DropJob(int64_t id, TimePoint now);

  GatewayContext context_;
  Random random_;
  int64_t saved_last_id_ = 0;
  uint64_t jobs_started_ = 0;
  Catalog catalog_{context_};
  std::map<int64_t, Job> jobs_;
  std::map<std::string, int64_t> named_jobs_;
  std::map<int64_t, Iteration> iterations_;
  std::map<int64_t, Client> clients_;
  std::set<int64_t> touched_;  // The iterations that may have changes.
  // After a restart: by when the workers must have rejoined.
  std::optional<TimePoint> workers_due_;
  TimePoint next_maintenance_;
};

}  // namespace headrace::compat::tf_data
