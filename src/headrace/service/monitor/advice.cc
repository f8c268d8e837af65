#include "headrace/service/monitor/advice.h"

#include <cmath>

#include "absl/strings/str_cat.h"

namespace headrace::service {
namespace {

std::string Count(uint64_t count, const char* one, const char* several) {
  return absl::StrCat(count, " ", count == 1 ? one : several);
}

std::string Percent(double share) { return absl::StrCat(std::lround(100 * share), "%"); }

std::string AboutWorkers(const Diagnosis& diagnosis, uint32_t wanted) {
  if (wanted <= diagnosis.pool) {
    return "The workers are busy, also with other work; this job needs " +
           Count(wanted, "worker", "workers") + " to itself.";
  }
  const bool is_bounded = wanted >= kGrowthMax * diagnosis.pool;
  return absl::StrCat("Add workers: it takes ", is_bounded ? "at least " : "", wanted,
                      " to end the wait, and there ", diagnosis.pool == 1 ? "is " : "are ",
                      diagnosis.pool, ".");
}

std::string AboutLimit(const Diagnosis& diagnosis, uint32_t wanted) {
  const Usage& usage = diagnosis.usage;
  const std::string useful = "No more than " + Count(wanted, "worker", "workers") + " can help";
  switch (diagnosis.limit) {
    case Limit::kWorkers:
      return AboutWorkers(diagnosis, wanted);
    case Limit::kLanes:
      return absl::StrCat(useful, ", because the job has ", Count(usage.lanes, "lane", "lanes"),
                          ": raise lanes= (a DataLoader's num_workers=), or cut the data into "
                          "more files or splits.");
    case Limit::kMemory:
      return absl::StrCat(useful, ", because memory= holds only ",
                          Count(usage.batches_max, "batch", "batches"), ": raise it.");
    default:
      return absl::StrCat("More workers would not help, since they are idle ",
                          Percent(1 - usage.busy_share),
                          " of the time: look at the network, the size of the batches and the "
                          "CPUs of the trainer's host.");
  }
}

std::string AboutSlowest(const v1::Findings& findings) {
  double total = 0;
  double most = 0;
  for (const v1::StageTime& stage : findings.stages()) {
    total += static_cast<double>(stage.ns());
    most = std::max(most, static_cast<double>(stage.ns()));
  }
  if (total == 0) return "";
  std::string text = absl::StrCat(" ", Percent(most / total), " of the work is in ",
                                  findings.slowest_stage(), ".");
  if (findings.slowest_worker_factor() < kSlowWorkerFactor) return text;
  return absl::StrCat(text, " Worker ", findings.slowest_worker(), " takes ",
                      std::lround(findings.slowest_worker_factor()),
                      " times as long for a batch as the others.");
}

}  // namespace

std::string Advise(const Diagnosis& diagnosis, const v1::Findings& findings) {
  const bool workers_matter =
      diagnosis.limit != Limit::kNone && diagnosis.limit != Limit::kDelivery;
  if (!diagnosis.awaited.empty() && !workers_matter) {
    return absl::StrCat("Waiting for ", diagnosis.awaited, ".", AboutSlowest(findings));
  }
  if (diagnosis.limit == Limit::kNone) return "";
  return AboutLimit(diagnosis, findings.wanted_workers()) + AboutSlowest(findings);
}

}  // namespace headrace::service
