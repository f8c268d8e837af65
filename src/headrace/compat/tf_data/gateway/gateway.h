#pragma once

#include <map>
#include <optional>
#include <set>

#include "headrace/compat/tf_data/gateway/catalog.h"
#include "headrace/compat/tf_data/gateway/iteration.h"
#include "headrace/service/adapter.h"

namespace headrace::compat::tf_data {

// Of the records in data_gateway.proto.
inline constexpr int kJournalVersion = 2;
// Turns a journal of version 1 into one of that version.
StatusOr<Records> UpgradeJournal(const Records& records);

// Answers a stock tf.data client as its dispatcher would. A pure state machine: it holds only what
// is TensorFlow's, and leases lanes from our dispatcher's pool.
//
// A **job** reads a dataset under a policy. Each of its repetitions is an **iteration**, which its
// **clients** share. An iteration has a **post** at each worker that holds some of its lanes. A
// client sees a post as several tasks of its own, which all give elements of all those lanes.
//
// Call TakeChanges after each other method, and answer the client only once they are durable.
class Gateway {
 public:
  static constexpr size_t kJobsMax = 1 << 14;
  static constexpr size_t kIterationsMax = 1 << 10;
  static constexpr size_t kClientsMax = 1 << 16;
  static constexpr int64_t kConsumersMax = 1 << 12;

  // Borrows `pool`, and watches it. `seed` must differ in each run, since ids come from it.
  Gateway(const GatewayOptions& options, service::WorkerPool& pool, uint64_t seed);
  Gateway(const Gateway&) = delete;
  ~Gateway();

  Status Recover(const Records& records, TimePoint now);
  Records Snapshot() const;

  Catalog& catalog() { return catalog_; }
  // These two return a job's id and a client's.
  StatusOr<int64_t> OpenJob(stock_data::JobRequest request, TimePoint now);
  StatusOr<int64_t> Join(const stock_data::IterationRequest& request, TimePoint now);
  StatusOr<stock_data::HeartbeatResponse> OnHeartbeat(const stock_data::HeartbeatRequest& request,
                                                      TimePoint now);
  bool OnRemoval(const stock_data::RemovalRequest& request);
  void Release(int64_t client, TimePoint now);
  // To the pool, an iteration is a job from its first client until it has none.
  service::DispatcherAdapter::Jobs CountJobs() const;
  // Adds those jobs, and their repeats.
  void Describe(v1::PoolStatus& status) const;

  // The receipt may be sent at once, unless the report returns deliveries.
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

  struct IterationEntry {
    template <typename... Arguments>
    explicit IterationEntry(TimePoint now, Arguments&&... arguments)
        : iteration(std::forward<Arguments>(arguments)...), used(now) {}

    Iteration iteration;
    TimePoint used;
  };

  struct Client {
    int64_t iteration = 0;
    TimePoint due;  // It is released unless it is heard from by then.
  };

  Status Restore(gateway::Record record, TimePoint now);
  Status Check(const stock_data::JobRequest& request, const Dataset& dataset) const;
  Status Forgotten(const char* what) const;
  Iteration& Touch(int64_t iteration);
  void Save(const Job& job);
  void OnLost(service::WorkerId worker);
  void Collect(TimePoint now);
  // Drops the iteration that has been without clients for longest, if there is one. Its job has a
  // name, and so stays.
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
  std::map<int64_t, IterationEntry> iterations_;
  std::map<int64_t, Client> clients_;
  std::set<int64_t> touched_;             // The iterations that may have changes.
  std::optional<TimePoint> workers_due_;  // After a restart.
  TimePoint next_maintenance_;
};

}  // namespace headrace::compat::tf_data
