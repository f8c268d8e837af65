#include "headrace/status/http/routes.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <set>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "headrace/io/utf8.h"

namespace headrace::status {
namespace {

constexpr size_t kJobsMax = 32;
constexpr uint32_t kRanksMax = 64;
constexpr int kStagesMax = 32;
constexpr size_t kLabelBytesMax = 128;

using Labels = std::vector<prometheus::ClientMetric::Label>;

Labels With(Labels labels, const char* name, const std::string& value) {
  labels.push_back({name, Utf8Prefix(value, kLabelBytesMax)});
  return labels;
}

class Metrics {
 public:
  // A name that ends in _total is a counter's. Any other is a gauge's.
  void Add(std::string_view name, double value, const char* help, const Labels& labels = {}) {
    const std::string whole = "headrace_" + std::string(name);
    auto family = std::ranges::find(families_, whole, &prometheus::MetricFamily::name);
    if (family == families_.end()) {
      using enum prometheus::MetricType;
      family = families_.insert(family, {whole, help, name.ends_with("_total") ? Counter : Gauge});
    }
    family->metric.push_back({.label = labels, .counter = {value}, .gauge = {value}});
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

// Prometheus keeps the label `job` for its targets.
Labels LabelsOf(const v1::JobStatus& job) {
  return With(With({}, "job_id", job.id()), "job_name", job.name());
}

void AddRepeats(const v1::JobStatus& job, Metrics& metrics) {
  metrics.Add("job_repeated_total", job.repeated(),
              "Batches or elements dealt out again, which may have come twice.", LabelsOf(job));
}

void AddJob(const v1::JobStatus& job, Metrics& metrics) {
  const Labels labels = LabelsOf(job);
  double batches_per_second = 0;
  double wait_share = 0;
  std::set<uint32_t> listed;  // Two readers may have one rank, but no series may come twice.
  for (const v1::RankStatus& rank : job.ranks()) {
    batches_per_second += rank.batches_per_second();
    wait_share = std::max(wait_share, rank.wait_share());
    if (rank.rank() >= kRanksMax || !listed.insert(rank.rank()).second) continue;
    const Labels own = With(labels, "rank", absl::StrCat(rank.rank()));
    metrics.Add("rank_batches_total", rank.batches(), "Batches that the rank has taken.", own);
    metrics.Add("rank_wait_seconds_total", rank.wait_seconds(), "Time that it has waited.", own);
  }
  metrics.Add("job_ranks", job.ranks_size(), "Trainers that read the job.", labels);
  metrics.Add("job_batches_per_second", batches_per_second, "Of all its ranks, lately.", labels);
  metrics.Add("job_wait_ratio", wait_share,
              "The largest share of a rank's time spent waiting, lately.", labels);
  metrics.Add("job_wanted_workers", job.wanted_workers(), "Workers that would end its wait.",
              labels);
  metrics.Add("job_skipped_samples_total", job.skipped(), "Samples left out for errors.", labels);
  AddRepeats(job, metrics);
  for (int i = 0; i < std::min(job.stages_size(), kStagesMax); ++i) {
    metrics.Add("stage_seconds_total", job.stages(i).seconds(),
                "Workers' thread time in the stage.",
                With(With(labels, "position", absl::StrCat(i)), "stage", job.stages(i).name()));
  }
}

void AddPool(const v1::PoolStatus& pool, Metrics& metrics) {
  double threads = 0;
  double busy_threads = 0;
  for (const v1::WorkerStatus& worker : pool.workers()) {
    threads += worker.threads();
    busy_threads += worker.threads() * worker.busy_share();
  }
  metrics.Add("workers", pool.workers_size(), "Worker processes in the pool.");
  metrics.Add("wanted_workers", pool.wanted_workers(),
              "Worker processes with which no trainer would wait.");
  metrics.Add("pool_busy_ratio", threads > 0 ? busy_threads / threads : 0,
              "The share of all workers' thread time spent working, lately.");
  metrics.Add("jobs", pool.jobs_size(), "Jobs that loaders read now.");
  metrics.Add("tf_data_jobs", pool.tf_data_jobs(), "Iterations of stock tf.data clients.");
  metrics.Add("jobs_started_total", pool.jobs_started(), "Jobs of both kinds.");
  metrics.Add("batches_total", pool.batches(), "Batches that trainers have taken.");
  metrics.Add("bytes_total", pool.bytes(), "Bytes that trainers have taken.");
  metrics.Add("wait_seconds_total", pool.wait_seconds(), "Time that trainers have waited.");
  metrics.Add("repeated_total", pool.repeated(),
              "Batches or elements dealt out again, in all jobs.");
  std::set<std::string> listed;
  for (const v1::JobStatus& job : pool.jobs()) {
    if (listed.size() < kJobsMax && listed.insert(job.id()).second) AddJob(job, metrics);
  }
  for (const v1::JobStatus& job : pool.tf_data()) {
    if (listed.size() < kJobsMax && listed.insert(job.id()).second) AddRepeats(job, metrics);
  }
}

void AddWorker(const v1::WorkerStatus& worker, Metrics& metrics) {
  metrics.Add("worker_threads", worker.threads(), "Threads that run stages.");
  metrics.Add("worker_jobs", worker.jobs(), "Jobs that the worker has loaded.");
  metrics.Add("worker_busy_ratio", worker.busy_share(),
              "The share of its threads' time spent working, lately.");
  metrics.Add("worker_batches_total", worker.batches(), "Batches that it has computed.");
}

void AddRun(const v1::RunStatus& run, Metrics& metrics) {
  using Task = v1::RunStatus::Task;
  for (const char* state : {"absent", "alive", "left", "failed"}) {
    const auto count = std::ranges::count(run.tasks(), state, &Task::state);
    metrics.Add("tasks", static_cast<double>(count), "Tasks in each state.", {{"state", state}});
  }
  double silence = 0;
  double step_age = 0;
  for (const Task& task : run.tasks()) {
    if (task.state() != "alive") continue;
    silence = std::max(silence, task.last_contact_seconds());
    step_age = std::max(step_age, task.step_age_seconds());
  }
  double barrier_age = 0;
  for (const v1::RunStatus::Barrier& barrier : run.barriers())
    barrier_age = std::max(barrier_age, barrier.open_seconds());
  metrics.Add("task_silence_seconds", silence, "The longest that a live task has been silent.");
  metrics.Add("task_step_age_seconds", step_age,
              "The longest that a live task has been at its step.");
  metrics.Add("open_barriers", run.barriers_size(), "Barriers at which tasks wait.");
  metrics.Add("barrier_age_seconds", barrier_age, "How long the oldest of them has been open.");
  metrics.Add("keys", run.keys(), "Keys in the store.");
  metrics.Add("store_bytes", run.store_bytes(), "The size of the store.");
  metrics.Add("run_failed", run.error().empty() ? 0 : 1, "1 if the run has failed.");
}

}  // namespace

std::string ToMetrics(const v1::ServerStatus& status) {
  Metrics metrics;
  metrics.Add("info", 1, "The server's kind and version.",
              {{"kind", status.kind()}, {"version", status.version()}});
  metrics.Add("uptime_seconds", status.uptime_seconds(), "Time since the server started.");
  metrics.Add("ready", status.not_ready().empty() ? 1 : 0, "1 if the server is ready for work.");
  if (status.has_pool()) AddPool(status.pool(), metrics);
  if (status.has_worker()) AddWorker(status.worker(), metrics);
  if (status.has_run()) AddRun(status.run(), metrics);
  return metrics.Text();
}

}  // namespace headrace::status
