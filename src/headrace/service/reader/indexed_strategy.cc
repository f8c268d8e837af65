// The strategy for indexed plans. Any worker can compute any batch, so each request goes to the
// worker that will finish it first. With share=True a hash picks the worker instead, so that all
// readers find a batch in the same worker's cache.
#include <algorithm>
#include <cmath>
#include <optional>

#include "headrace/service/reader/batch_queue.h"
#include "headrace/service/reader/fetch_strategy.h"
#include "headrace/service/reader/pinned_processes.h"
#include "headrace/service/reader/schedule.h"
#include "headrace/service/reader/spread.h"

namespace headrace::service {
namespace {

// Computes which batch one rank gets in each step of one epoch of an indexed job. Pure arithmetic.
class IndexedSteps {
 public:
  // Borrows `plan`. The steps begin at `start`, and count from there.
  IndexedSteps(const Plan& plan, const RankShare& share, uint64_t seed, const v1::Bookmark& start)
      : plan_(plan), share_(share), seed_(seed), epoch_(start.epoch()) {
    if (plan.length == 0) return;
    if (plan.resizable.id != 0) {
      size_ = plan.resizable.batch.size;
      pass_samples_ = plan.resizable.input_length;
    }
    // A resume with another batch size may fall inside a batch. The shift moves the rest of this
    // pass so that its first batch starts at the next sample: after 6 of 16 samples, batches of 4
    // start at 6, 10 and 14. The pass's last batch keeps its index, so later passes are unchanged.
    const uint64_t pass = start.taken() / pass_samples_;
    const uint64_t offset = start.taken() % pass_samples_;
    const uint64_t index = pass_samples_ == kEndless
                               ? offset / size_
                               : BatchesIn(pass_samples_) - BatchesIn(pass_samples_ - offset);
    first_batch_ = std::min(plan.length, pass * BatchesIn(pass_samples_) + index);
    shift_ = {pass, static_cast<int64_t>(offset - index * size_)};
    if (share.last_step == LastStep::kSpread && plan.length != kEndless) PlanLastSteps();
  }

  PendingBatch BatchAt(uint64_t step) const {
    const uint64_t first = BatchesBefore(step);
    const std::optional<uint32_t> pick = share_.Pick(plan_.length - first);
    if (!pick) return {.epoch = epoch_, .ends_epoch = true};
    const uint64_t end = BatchesBefore(step + 1);
    if (last_step_at_ && end - first < share_.world_size) return PartOfBatch(first, end);
    return {.epoch = epoch_,
            .index = first + *pick,
            .padding = *pick != share_.rank,
            .epoch_pads = pads_,
            .is_fetched = true};
  }

  // The Bookmark.taken after `steps` steps.
  uint64_t TakenAfter(uint64_t steps) const {
    if (plan_.length == 0) return 0;
    const uint64_t batch = BatchesBefore(steps);
    const uint64_t pass = batch / BatchesIn(pass_samples_);
    const uint64_t offset = batch % BatchesIn(pass_samples_) * size_;
    return pass * pass_samples_ + offset + (pass == shift_.pass ? shift_.samples : 0);
  }

  // How many steps this rank has. For a plan without end, as many as a bookmark can count.
  uint64_t Count() const {
    if (plan_.length != kEndless) return share_.Steps(plan_.length - first_batch_);
    return (kLengthMax / size_ - std::min(kLengthMax / size_, first_batch_ + 1)) /
           share_.world_size;
  }

  const Shift& shift() const { return shift_; }

 private:
  // The input rows of the plan's last batch stage that make up one batch.
  struct Extent {
    uint64_t pass = 0;
    BatchPart rows;
  };

  uint64_t BatchesIn(uint64_t samples) const {
    const bool drops = plan_.resizable.batch.remainder == v1::Stage::Batch::DROP;
    return drops ? samples / size_ : DivideUp(samples, size_);
  }

  Extent ExtentOf(uint64_t batch) const {
    Place place{.index = batch};
    auto planned = plan_.indexed_stages.rbegin();
    for (; !planned->Is<effect::Batch>(); ++planned) {
      place = planned->kind->random_access.get()->find(*planned, place, seed_, epoch_);
    }
    return {place.pass, RowsOfBatch(*planned, place, shift_)};
  }

  void PlanLastSteps() {
    const uint64_t left = plan_.length - first_batch_;
    pads_ = left % share_.world_size != 0;
    if (!pads_ || CuttingOf(plan_, share_) == Cutting::kImpossible) return;
    const uint64_t first =
        plan_.length - std::min(left, left % share_.world_size + share_.world_size);
    std::vector<uint64_t> rows;
    for (uint64_t batch = first; batch < plan_.length; ++batch) {
      rows.push_back(ExtentOf(batch).rows.count);
    }
    const std::optional<size_t> length = StepLength(rows, share_.world_size);
    if (!length) return;
    pads_ = false;
    last_step_at_ = *length == rows.size() ? first : first + *length;
  }

  uint64_t BatchesBefore(uint64_t step) const {
    const uint64_t left = plan_.length - first_batch_;
    if (last_step_at_ && step == left / share_.world_size) return *last_step_at_;
    return first_batch_ + std::min(step * share_.world_size, left);
  }

  // Batches with consecutive input rows form one run, so that all ranks' parts are about equal.
  PendingBatch PartOfBatch(uint64_t first, uint64_t end) const {
    std::vector<uint64_t> runs;
    std::vector<uint64_t> starts;  // Each run's first batch.
    Extent last;
    for (uint64_t batch = first; batch < end; ++batch) {
      const Extent next = ExtentOf(batch);
      if (runs.empty() || next.pass != last.pass ||
          next.rows.first != last.rows.first + last.rows.count) {
        runs.push_back(0);
        starts.push_back(batch);
      }
      runs.back() += next.rows.count;
      last = next;
    }
    const auto [run, rows] = PartOf(runs, share_);
    return {.epoch = epoch_, .index = starts[run], .is_fetched = true, .part = rows};
  }

  const Plan& plan_;
  RankShare share_;
  uint64_t seed_;
  uint64_t epoch_;
  // The samples in one pass, and the batch size. With a fixed size, a bookmark counts batches.
  uint64_t pass_samples_ = kEndless;
  uint64_t size_ = 1;
  uint64_t first_batch_ = 0;
  Shift shift_;
  bool pads_ = false;
  // If the last batches are spread, the first batch of the last step.
  std::optional<uint64_t> last_step_at_;
};

// Requests that wait at a worker beyond those being computed. They hide the round trip.
constexpr size_t kQueuedRequests = 2;

class IndexedStrategy final : public FetchStrategy {
 public:
  explicit IndexedStrategy(ReadContext& context)
      : context_(context), workers_(context.workers.ready) {}

  size_t Width() const override { return workers_.size(); }

  size_t Depth(size_t chunk) const override {
    size_t requests = 0;
    for (const auto& [worker, threads] : workers_) requests += threads + kQueuedRequests;
    // Twice that, to hold the batches that are ready or that overtook a slow one.
    return 2 * requests * chunk;
  }

  void Restart(const v1::Bookmark& start) override {
    epochs_.clear();
    Begin(start);
  }

  std::optional<PendingBatch> Resolve(uint64_t epoch, uint64_t step) override {
    if (!epochs_.contains(epoch)) {
      v1::Bookmark start;
      start.set_epoch(epoch);
      Begin(start);
    }
    if (context_.supplied) return NextSupplied(*context_.supplied, epoch, step);
    return epochs_.at(epoch).BatchAt(step);
  }

  void OnTaken(PendingBatch& pending) override {
    if (pending.ends_epoch) epochs_.erase(pending.epoch);
  }

  void Save(uint64_t steps, v1::Bookmark& bookmark) const override {
    bookmark.set_taken(epochs_.at(bookmark.epoch()).TakenAfter(steps));
  }

  void Request(BatchQueue& queue, const FetchLimits& limits, Requests& requests) override {
    if (workers_.empty()) return;
    std::map<WorkerId, size_t> loads;
    for (const PendingBatch& pending : queue.entries) {
      if (pending.awaited()) ++loads[pending.worker];
    }
    if (!loads.contains(WorkerId::kNone)) return;
    std::map<WorkerId, size_t> open;  // By worker: the request that may take more batches.
    WorkerId worker = WorkerId::kNone;
    std::map<uint32_t, WorkerId> latest;  // By pin: the process that got its last batch.
    std::set<uint32_t> full;              // The pins whose processes can take no more.
    for (size_t i = 0, held = 0; i < queue.entries.size() && held < limits.batches_max; ++i) {
      PendingBatch& pending = queue.entries[i];
      held += pending.taken ? 0 : 1;
      if (!pending.awaited() || pending.worker != WorkerId::kNone) continue;
      const std::optional<uint32_t> pin = PinOf(pending);
      if (pin && full.contains(*pin)) continue;
      if (pin) worker = latest[*pin];
      const bool goes_alone = pending.crashes >= kCrashesBeforeTrace || pending.part;
      const auto fits = [&] {
        if (goes_alone || !open.contains(worker)) return false;
        const v1::Fetch& fetch = requests[open[worker]].second.fetch();
        return !fetch.trace() && !fetch.has_part() && fetch.epoch() == pending.epoch &&
               static_cast<size_t>(fetch.wanted().indices_size()) < limits.chunk;
      };
      if (context_.shared_batches) {
        worker = CachingWorker(pending);
      } else if (!fits()) {
        worker = Quickest(loads, limits.chunk, pin);
        if (worker == WorkerId::kNone) {
          if (!pin) return;
          full.insert(*pin);
          continue;
        }
        if (pin) latest[*pin] = worker;
        open.erase(worker);
      }
      if (!fits()) {
        open[worker] = requests.size();
        requests.emplace_back(worker, FetchFor(pending, limits));
      }
      v1::Fetch& fetch = *requests[open[worker]].second.mutable_fetch();
      if (context_.supplied) fetch.add_supplied(pending.supplied.bytes);
      v1::Wanted& wanted = *fetch.mutable_wanted();
      wanted.add_indices(pending.index);
      wanted.add_tickets(queue.first_ticket + i);
      pending.worker = worker;
      ++loads[worker];
    }
  }

  Status OnMessage(WorkerId from, const v1::Header& header) override {
    const v1::Batches& batches = header.batches();
    context_.stragglers.Add(from, batches.valid_rows_size(), batches.compute_ns());
    return {};
  }

  Wait Waiting(uint64_t, const PendingBatch* pending) const override {
    if (!pending) return {"the first batch"};
    return {absl::StrCat("batch ", pending->index), pending->worker, pending->crashes};
  }

 private:
  static std::optional<PendingBatch> NextSupplied(SuppliedQueue& supplied, uint64_t epoch,
                                                  uint64_t step) {
    if (supplied.epoch != epoch || supplied.samples.empty()) return std::nullopt;
    PendingBatch pending{.epoch = epoch,
                         .index = step,
                         .is_fetched = true,
                         .supplied = std::move(supplied.samples.front())};
    supplied.samples.pop_front();
    return pending;
  }

  void Begin(const v1::Bookmark& start) {
    epochs_.try_emplace(start.epoch(), context_.plan, context_.options.share, context_.job_seed,
                        start);
  }

  v1::Header FetchFor(const PendingBatch& pending, const FetchLimits& limits) const {
    v1::Header header = NewFetch(pending);
    const Shift& shift = epochs_.at(pending.epoch).shift();
    header.mutable_fetch()->set_shift_pass(shift.pass);
    header.mutable_fetch()->set_shift_samples(shift.samples);
    // A single process must get its samples in order, so it may not decline any.
    if (context_.options.pinning.kind != Pinning::Kind::kSingle) {
      header.mutable_fetch()->set_batch_bytes(limits.batch_bytes);
    }
    return header;
  }

  // None if any worker may compute the batch.
  std::optional<uint32_t> PinOf(const PendingBatch& pending) const {
    const Pinning& pinning = context_.options.pinning;
    const auto is_its = [&](WorkerId worker) { return PinIn(worker) == pending.supplied.pin; };
    const bool is_freed = pinning.kind == Pinning::Kind::kPreferred &&
                          std::ranges::any_of(context_.workers.stalled, is_its);
    return pinning.count == 0 || is_freed ? std::nullopt : std::optional(pending.supplied.pin);
  }

  // The worker that would finish one more request first, or kNone if that worker has no room. So a
  // very slow worker gets nothing.
  WorkerId Quickest(std::map<WorkerId, size_t>& loads, size_t chunk,
                    std::optional<uint32_t> pin) const {
    const auto is_fit = [&](WorkerId worker) { return !pin || PinIn(worker) == *pin; };
    const auto [worker, threads] = *std::ranges::min_element(workers_, {}, [&](const auto& entry) {
      if (!is_fit(entry.first)) return HUGE_VAL;
      return static_cast<double>(loads[entry.first] + chunk) *
             context_.stragglers.Factor(entry.first) / (entry.second + kQueuedRequests);
    });
    const bool has_room = loads[worker] < (threads + kQueuedRequests) * chunk;
    return is_fit(worker) && has_room ? worker : WorkerId::kNone;
  }

  // Rendezvous hashing, weighted by threads, so a change of the pool moves few batches.
  WorkerId CachingWorker(const PendingBatch& pending) const {
    return std::ranges::max_element(
               workers_, {},
               [&](const auto& entry) {
                 Random random(MixKey(pending.epoch, pending.index, entry.first));
                 return std::log(random.Uniform()) / entry.second;
               })
        ->first;
  }

  ReadContext& context_;
  const std::map<WorkerId, uint32_t>& workers_;
  std::map<uint64_t, IndexedSteps> epochs_;
};

}  // namespace

v1::Bookmark IndexedBookmarkAt(uint64_t step, const v1::Bookmark& start, const Plan& plan,
                               const RankShare& share, uint64_t seed) {
  const IndexedSteps steps(plan, ResolveLastStep(share, plan), seed, start);
  const uint64_t taken = std::min(step - start.step(), steps.Count());
  if (taken == 0) return start;
  v1::Bookmark bookmark;
  bookmark.set_epoch(start.epoch());
  bookmark.set_step(start.step() + taken);
  bookmark.set_taken(steps.TakenAfter(taken));
  return bookmark;
}

std::unique_ptr<FetchStrategy> MakeIndexedStrategy(ReadContext& context) {
  return std::make_unique<IndexedStrategy>(context);
}

}  // namespace headrace::service
