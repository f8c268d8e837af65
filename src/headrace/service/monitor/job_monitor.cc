#include "headrace/service/monitor/job_monitor.h"

#include <algorithm>
#include <set>
#include <utility>

#include "headrace/proto/status.pb.h"
#include "headrace/service/code_summary.h"
#include "headrace/service/monitor/sizing.h"

namespace headrace::service {
namespace {

// A job's need is estimated only after it has been measured for this long.
constexpr Duration kMeasuredMin = std::chrono::seconds(1);
// A job keeps its workers through a pause between epochs that is no longer than this.
constexpr Duration kPauseMax = std::chrono::minutes(1);
constexpr int kStagesShownMax = 256;
// Every rank is sent this list, so it must not grow with the number of ranks.
constexpr size_t kWaitsListedMax = 64;
// The weight that a worker's earlier batch times keep at each report of new batches.
constexpr double kBatchTimeDecay = 0.9;
// Batch times below this count as equal.
constexpr double kBatchSecondsMin = 5e-4;

}  // namespace

bool JobMonitor::Expects(const v1::Attach& attach) const {
  const v1::ReaderLabel& label = attach.label();
  if (attach.has_consumer_info()) {
    return ranks_.begin()->second.attach.group_key() == attach.group_key();
  }
  const auto is_same_rank = [&](const auto& entry) {
    return entry.second.attach.label().rank() == label.rank();
  };
  return !label.family().empty() && label.family() == label_.family() &&
         std::ranges::none_of(ranks_, is_same_rank);
}

void JobMonitor::Add(LinkId link, const v1::Attach& attach) {
  v1::Attach& kept = ranks_[link].attach = attach;
  if (!attach.has_label()) kept.mutable_label()->set_rank(attach.rank());
  has_new_ranks_ = true;
}

void JobMonitor::OnReaderReport(LinkId link, const v1::ReaderReport& report) {
  Rank& rank = ranks_.at(link);
  rank.report = report;
  rank.report->set_wait_share(report.wait_share() > 0 ? std::min(report.wait_share(), 1.0F) : 0);
  const auto batches = static_cast<double>(report.fresh().batches());
  rank.recent.Add(FromNanoseconds(report.span_ns()),
                  {batches, static_cast<double>(report.fresh().bytes())});
  fresh_steps_ += batches / static_cast<double>(ranks_.size());
}

void JobMonitor::OnWork(WorkerId worker, const v1::Work::Job& work) {
  fresh_work_ += Seconds(FromNanoseconds(work.busy_ns()));
  fresh_threads_ += Seconds(FromNanoseconds(work.serial_ns()));
  BatchTimes& recent = batch_times_[worker];
  if (work.batches() > 0)
    recent = {recent.seconds * kBatchTimeDecay, recent.batches * kBatchTimeDecay};
  recent.batches += static_cast<double>(work.batches());
  auto& stages = *findings_.mutable_stages();
  for (const v1::StageTime& stage : work.stages()) {
    recent.seconds += Seconds(FromNanoseconds(stage.ns()));
    const auto known = std::ranges::find(stages, stage.name(), &v1::StageTime::name);
    if (known != stages.end()) {
      known->set_ns(known->ns() + stage.ns());
    } else if (stages.size() < kStagesShownMax) {
      *stages.Add() = stage;
    }
  }
}

const v1::ReaderReport* JobMonitor::SummarizeRanks() {
  const v1::ReaderReport* worst = nullptr;
  std::set<std::string_view> leased;  // Ranks with one id share their lanes.
  usage_.lanes = usage_.batches_max = 0;
  for (const auto& [link, rank] : ranks_) {
    usage_.lanes_take_turns = rank.attach.lanes() > 0;
    if (!usage_.lanes_take_turns || leased.insert(rank.attach.job_id()).second) {
      usage_.lanes += rank.attach.label().lanes();
    }
    if (!rank.report) continue;
    usage_.batches_max += rank.report->batches_max();
    const auto urgency = [](const v1::ReaderReport& report) {
      return std::pair(!report.paused(), report.wait_share());
    };
    if (!worst || urgency(*rank.report) > urgency(*worst)) worst = &*rank.report;
  }
  usage_.lanes_take_turns &= usage_.lanes > 0;
  return worst;
}

double JobMonitor::BusyShare(const PoolUsage& pool) const {
  double sum = 0;
  double most = 0;
  for (const auto& [worker, recent] : batch_times_) {
    sum += pool.workers.at(worker).busy_share;
    most = std::max(most, pool.workers.at(worker).busy_share);
  }
  return usage_.lanes_take_turns || batch_times_.empty()
             ? most
             : sum / static_cast<double>(batch_times_.size());
}

void JobMonitor::Measure(const PoolUsage& pool, TimePoint now) {
  const Duration time = now - updated_at_;
  recent_.Add(time, {fresh_steps_, fresh_work_, fresh_threads_, BusyShare(pool) * Seconds(time)});
  const auto [steps, work, threads, busy_share] = recent_.PerSecond();
  usage_.work = work * pool.unit;
  usage_.threads = threads;
  usage_.busy_share = busy_share;
}

void JobMonitor::Update(const PoolUsage& pool, TimePoint now) {
  const v1::ReaderReport* worst = SummarizeRanks();
  if (worst && !worst->paused()) active_at_ = now;
  const bool is_dormant = worst && now - active_at_ > kPauseMax;
  has_begun_ |= fresh_steps_ > 0;
  // Start-up and pauses say nothing about what the job needs once it runs.
  if (is_dormant || (has_begun_ && active_at_ == now)) Measure(pool, now);
  fresh_steps_ = fresh_work_ = fresh_threads_ = 0;
  updated_at_ = now;
  usage_.wait_share = worst && !is_dormant ? worst->wait_share() : 0;

  need_.reset();
  if (recent_.span() >= kMeasuredMin && pool.size() > 0) {
    need_ = Estimate(usage_, pool.size());
  }
  wanted_.Update(Total({&need_, 1}, 0, pool.size()), now);
  findings_.set_wanted_workers(wanted_.held());
  FindSlowest(pool);
  ListWaits();
  if (std::exchange(has_new_ranks_, false)) CompareRanks();
  findings_.set_advice(
      Advise({usage_, need_.value_or(Need()).limit, pool.size(), worst ? worst->awaited() : ""},
             findings_));
}

void JobMonitor::FindSlowest(const PoolUsage& pool) {
  const auto& stages = findings_.stages();
  if (stages.empty()) return;
  findings_.set_slowest_stage(std::ranges::max_element(stages, {}, &v1::StageTime::ns)->name());
  std::vector<std::pair<double, WorkerId>> times;
  times.reserve(batch_times_.size());
  for (const auto& [worker, recent] : batch_times_) {
    times.emplace_back(recent.seconds / std::max(1.0, recent.batches), worker);
  }
  findings_.clear_slowest_worker();
  findings_.clear_slowest_worker_factor();
  if (times.empty()) return;
  std::ranges::sort(times);
  const double usual = std::max(kBatchSecondsMin, times[(times.size() - 1) / 2].first);
  findings_.set_slowest_worker(pool.workers.at(times.back().second).info.address());
  findings_.set_slowest_worker_factor(std::max(1.0, times.back().first / usual));
}

void JobMonitor::ListWaits() {
  std::vector<std::pair<float, uint32_t>> waits;
  for (const auto& [link, rank] : ranks_) {
    if (rank.report) waits.emplace_back(rank.report->wait_share(), rank.attach.label().rank());
  }
  std::ranges::sort(waits, std::greater());
  auto& shares = *findings_.mutable_rank_wait_shares();
  shares.clear();
  for (const auto& [share, rank] : waits) {
    if (shares.size() < kWaitsListedMax) shares.insert({rank, share});
  }
}

void JobMonitor::CompareRanks() {
  std::multimap<uint32_t, const v1::Attach*> by_rank;
  for (const auto& [link, rank] : ranks_) {
    if (rank.attach.lanes() > 0) by_rank.emplace(rank.attach.label().rank(), &rank.attach);
  }
  for (const auto& [rank, other] : by_rank) {
    const auto& [first_rank, first] = *by_rank.begin();
    if (other->job_id() == first->job_id()) continue;
    findings_.set_unshared(
        absl::StrCat("ranks ", first_rank, " and ", rank, " differ in ",
                     NameDifferences(first->label().code_summary(), other->label().code_summary()),
                     ", so every batch is computed once for each; give the stages only what is "
                     "equal on all ranks"));
    return;
  }
}

void JobMonitor::Describe(const RepeatCount& repeated, v1::JobStatus& status) const {
  status.set_id(ShortJobId(id_));
  status.set_name(label_.name());
  for (const auto& [link, rank] : ranks_) {
    const v1::ReaderReport& report =
        rank.report ? *rank.report : v1::ReaderReport::default_instance();
    const auto [batches_per_second, bytes_per_second] = rank.recent.PerSecond();
    v1::RankStatus& row = *status.add_ranks();
    row.set_rank(rank.attach.label().rank());
    row.set_host(rank.attach.label().host());
    row.set_epoch(static_cast<double>(report.epoch()));
    row.set_step(static_cast<double>(report.step()));
    row.set_batches(static_cast<double>(report.total().batches()));
    row.set_bytes(static_cast<double>(report.total().bytes()));
    row.set_wait_seconds(Seconds(FromNanoseconds(report.total().wait_ns())));
    row.set_wait_share(report.wait_share());
    row.set_batches_per_second(report.paused() ? 0 : batches_per_second);
    row.set_bytes_per_second(report.paused() ? 0 : bytes_per_second);
    row.set_skipped(static_cast<double>(report.skipped()));
    status.set_repeated(static_cast<double>(repeated(rank.attach.group_key())));
    // Every rank counts the skips of all lanes, unless its lanes or batches are its own.
    status.set_skipped(rank.attach.has_consumer_info() || report.skips_alone()
                           ? status.skipped() + row.skipped()
                           : std::max(status.skipped(), row.skipped()));
  }
  std::stable_sort(status.mutable_ranks()->pointer_begin(), status.mutable_ranks()->pointer_end(),
                   [](const auto* one, const auto* other) { return one->rank() < other->rank(); });

  double total = 0;
  for (const v1::StageTime& stage : findings_.stages()) total += static_cast<double>(stage.ns());
  for (const v1::StageTime& stage : findings_.stages()) {
    v1::StageStatus& row = *status.add_stages();
    row.set_name(stage.name());
    row.set_seconds(Seconds(FromNanoseconds(stage.ns())));
    row.set_share(total > 0 ? static_cast<double>(stage.ns()) / total : 0);
  }
  status.set_slowest_stage(findings_.slowest_stage());
  status.set_slowest_worker(findings_.slowest_worker());
  status.set_slowest_worker_factor(findings_.slowest_worker_factor());
  status.set_wanted_workers(std::max(1U, findings_.wanted_workers()));
  status.set_advice(findings_.advice());
}

}  // namespace headrace::service
