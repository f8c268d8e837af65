#include "headrace/status/report.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "headrace/base/status.h"

namespace headrace::status {
namespace {

constexpr size_t kRowsMax = 32;
constexpr int kMissingMax = 8;

// The C1 controls, which terminals obey too, are 0xC2 and one byte below 0xA0.
std::string Plain(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_c1 =
        text[i] == '\xC2' && i + 1 < text.size() && static_cast<uint8_t>(text[i + 1]) < 0xA0;
    if (is_c1) ++i;
    if (is_c1 || absl::ascii_iscntrl(text[i])) {
      absl::StrAppendFormat(&plain, "\\x%02x", static_cast<uint8_t>(text[i]));
    } else {
      plain += text[i];
    }
  }
  return plain;
}

size_t Width(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::string Whole(double value) { return absl::StrFormat("%.0f", value); }
std::string Rate(double value) { return absl::StrFormat("%.*f", value < 100 ? 1 : 0, value); }
std::string Percent(double share) { return absl::StrFormat("%.0f%%", 100 * share); }
std::string Count(double count, const char* noun) {
  return absl::StrCat(Whole(count), " ", noun, count == 1 ? "" : "s");
}

std::string Bytes(double bytes) {
  constexpr std::array kUnits = {"B", "kB", "MB", "GB", "TB"};
  size_t unit = 0;
  for (; bytes >= 1000 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return absl::StrCat(unit == 0 ? Whole(bytes) : Rate(bytes), " ", kUnits[unit]);
}

std::string Span(double seconds) {
  if (seconds < 120) return Rate(seconds) + " s";
  return seconds < 7200 ? Whole(seconds / 60) + " min" : Rate(seconds / 3600) + " h";
}

class Table {
 public:
  using Cells = std::vector<std::string>;

  explicit Table(Cells heading) : heading_(std::move(heading)) {}

  // Of too many rows, the most urgent are shown.
  void Add(Cells cells, double urgency) {
    for (std::string& cell : cells) cell = Plain(cell);
    rows_.push_back({std::move(cells), urgency});
  }

  // Nothing if it has no rows.
  std::string Draw() && {
    if (rows_.empty()) return "";
    const size_t hidden = rows_.size() - std::min(rows_.size(), kRowsMax);
    if (hidden > 0) std::ranges::stable_sort(rows_, std::greater(), &Row::urgency);
    rows_.resize(rows_.size() - hidden);
    rows_.insert(rows_.begin(), {heading_});
    std::vector<size_t> widths(heading_.size());
    for (const Row& row : rows_) {
      for (size_t i = 0; i < widths.size(); ++i)
        widths[i] = std::max(widths[i], Width(row.cells[i]));
    }
    std::string text = "\n";
    for (const Row& row : rows_) {
      for (size_t i = 0; i < widths.size(); ++i)
        absl::StrAppend(&text, "  ", row.cells[i],
                        std::string(widths[i] - Width(row.cells[i]), ' '));
      absl::StripTrailingAsciiWhitespace(&text);
      text += '\n';
    }
    if (hidden > 0) absl::StrAppend(&text, "  and ", hidden, " more, which --json lists\n");
    return text;
  }

 private:
  struct Row {
    Cells cells;
    double urgency = 0;
  };

  Cells heading_;
  std::vector<Row> rows_;
};

// Nothing if `value` is empty.
std::string Fact(const char* name, const std::string& value) {
  return value.empty() ? "" : absl::StrCat("  ", name, Plain(value), "\n");
}

template <typename Workers>
std::string DrawWorkers(const Workers& workers) {
  Table table({"WORKER", "THREADS", "PYTHON", "JOBS", "BUSY", "BATCHES/S", "BATCHES", "TAGS"});
  for (const v1::WorkerStatus& worker : workers) {
    table.Add(
        {worker.address(), Whole(worker.threads()), worker.runs_python() ? "yes" : "no",
         Whole(worker.jobs()), Percent(worker.busy_share()), Rate(worker.batches_per_second()),
         Whole(worker.batches()), absl::StrJoin(worker.tags(), ",")},
        worker.busy_share());
  }
  return std::move(table).Draw();
}

std::string NameOf(const v1::JobStatus& job) {
  return job.name().empty() ? Plain(job.id()) : "'" + Plain(job.name()) + "'";
}

std::string Repeats(double count) { return count > 0 ? "at most " + Whole(count) : ""; }

std::string DrawJob(const v1::JobStatus& job) {
  std::string text = absl::StrCat(
      "\njob ", NameOf(job), ": ", Count(job.ranks_size(), "rank"), ", wants ",
      Count(job.wanted_workers(), "worker"), "\n", Fact("slowest stage: ", job.slowest_stage()),
      Fact("slowest worker: ", job.slowest_worker()),
      Fact("skipped samples: ", job.skipped() > 0 ? Whole(job.skipped()) : ""),
      Fact("repeated samples: ", Repeats(job.repeated())), Fact("", job.advice()));
  Table ranks({"RANK", "HOST", "EPOCH", "STEP", "WAITING", "WAITED", "BATCHES/S", "BYTES/S"});
  for (const v1::RankStatus& rank : job.ranks()) {
    ranks.Add({Whole(rank.rank()), rank.host(), Whole(rank.epoch()), Whole(rank.step()),
               Percent(rank.wait_share()), Span(rank.wait_seconds()),
               Rate(rank.batches_per_second()), Bytes(rank.bytes_per_second())},
              rank.wait_share());
  }
  Table stages({"STAGE", "TIME", "SHARE"});
  for (const v1::StageStatus& stage : job.stages())
    stages.Add({stage.name(), Span(stage.seconds()), Percent(stage.share())}, stage.share());
  return text + std::move(ranks).Draw() + std::move(stages).Draw();
}

std::string DrawPool(const v1::PoolStatus& pool) {
  std::string text = absl::StrCat(Count(pool.workers_size(), "worker"), " (", pool.wanted_workers(),
                                  " wanted), ", Count(pool.jobs_size(), "job"));
  if (pool.tf_data_jobs() > 0) text += ", " + Count(pool.tf_data_jobs(), "tf.data job");
  text += "\n" + Fact("repeated so far: ", Repeats(pool.repeated())) + DrawWorkers(pool.workers());
  for (const v1::JobStatus& job : pool.jobs()) text += DrawJob(job);
  Table stock({"TF.DATA JOB", "REPEATED ELEMENTS"});
  for (const v1::JobStatus& job : pool.tf_data()) {
    if (job.repeated() > 0) stock.Add({NameOf(job), Repeats(job.repeated())}, job.repeated());
  }
  return text + std::move(stock).Draw();
}

std::string NameMissing(const v1::RunStatus::Barrier& barrier) {
  const auto& names = barrier.missing();
  const int shown = std::min(names.size(), kMissingMax);
  const std::string text = absl::StrJoin(names.begin(), names.begin() + shown, ", ");
  const int others = static_cast<int>(barrier.missing_count()) - shown;
  return others > 0 ? absl::StrCat(text, " and ", others, " more") : text;
}

std::string DrawRun(const v1::RunStatus& run) {
  Table tasks({"TASK", "STATE", "HOST", "LAST CONTACT", "STEP", "AT IT FOR", "ERROR"});
  int alive = 0;
  for (const v1::RunStatus::Task& task : run.tasks()) {
    const bool is_alive = task.state() == "alive";
    alive += is_alive ? 1 : 0;
    tasks.Add({task.name(), task.state(), task.host(),
               task.has_last_contact_seconds() ? Span(task.last_contact_seconds()) + " ago" : "",
               task.has_step() ? Whole(task.step()) : "",
               task.has_step_age_seconds() ? Span(task.step_age_seconds()) : "", task.error()},
              is_alive ? std::max(task.last_contact_seconds(), task.step_age_seconds())
              : task.state() == "left" ? -1
                                       : 1e9);
  }
  Table barriers({"BARRIER", "OPEN FOR", "ARRIVED", "MISSING"});
  for (const v1::RunStatus::Barrier& barrier : run.barriers()) {
    barriers.Add({barrier.name(), Span(barrier.open_seconds()), Whole(barrier.arrived()),
                  NameMissing(barrier)},
                 barrier.open_seconds());
  }
  return absl::StrCat(alive, " of ", Count(run.tasks_size(), "task"), " alive, ",
                      Count(run.keys(), "key"), " (", Bytes(run.store_bytes()), ")\n",
                      Fact("the run has failed: ", run.error()), std::move(tasks).Draw(),
                      std::move(barriers).Draw());
}

}  // namespace

std::string ToTables(const v1::ServerStatus& status) {
  std::string text = Plain(absl::StrCat(status.kind(), " ", status.version(), " at ",
                                        status.address(), ", up ", Span(status.uptime_seconds())));
  text += "\n" + Fact("not ready: ", status.not_ready());
  if (status.has_pool()) text += DrawPool(status.pool());
  if (status.has_worker()) text += DrawWorkers(std::array{status.worker()});
  if (status.has_run()) text += DrawRun(status.run());
  return text + Fact("device: ", status.graphs().device());
}

}  // namespace headrace::status
