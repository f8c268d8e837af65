// The strategy for ordered lanes. It follows each lane at the worker that holds its lease, and asks
// for this rank's batches as the LaneMerger finds them. When a lease moves, the new worker is sent
// the position to continue from.
#include <algorithm>

#include "headrace/service/reader/fetch_strategy.h"
#include "headrace/service/reader/lane_merger.h"

namespace headrace::service {
namespace {

// How long the dispatcher has to lease a lost worker's lanes again, before the reader chooses.
constexpr int kLeaseTicks = 4;
// The reader keeps at least this many lanes busy, or two for each of its workers' threads.
constexpr size_t kBusyLanesMin = 16;
// Every rank is told of every batch that is prefetched. So with more ranks, quick batches are asked
// for in smaller numbers: this many divided by the ranks, but a few for each busy lane,
constexpr size_t kReportedBatchesMax = 4096;
constexpr size_t kLaneChunkMin = 4;
// and in each request about this many, but a few steps.
constexpr size_t kRequestBatchesMax = 256;
constexpr size_t kRequestStepsMin = 4;
// If each step takes a message to many workers, a request covers a step for each, up to this many.
constexpr size_t kFanOutStepsMax = 16;
// Workers that serve only this rank run this far ahead of its merge, or two batches for each busy
// lane. If a step takes more than half of that, they discard the other ranks' batches.
constexpr size_t kPrivateBytesAhead = 8 << 20;

class LaneStrategy final : public FetchStrategy {
 public:
  explicit LaneStrategy(ReadContext& context)
      : context_(context),
        plan_(context.plan),
        share_(context.options.share),
        owners_(plan_.lanes),
        has_run_(plan_.lanes) {}

  size_t Width() const override { return DivideUp(BusyLanes(), LanesPerStep()); }

  size_t Depth(size_t chunk) const override {
    const size_t most =
        std::max(kLaneChunkMin * BusyLanes(), kReportedBatchesMax / share_.world_size);
    const size_t steps = DivideUp(std::min(BusyLanes() * chunk, most), share_.world_size);
    return 2 * std::max(StepsPerRequest(chunk), steps) + 2 * Width();
  }

  size_t StepsPerRequest(size_t chunk) const override {
    const size_t fan_out =
        std::min<size_t>({context_.workers.ready.size(), LanesPerStep(), plan_.lanes});
    const size_t most = std::max(kRequestStepsMin, kRequestBatchesMax / share_.world_size);
    return std::max(std::min(chunk, most), std::min(fan_out, kFanOutStepsMax));
  }

  void Restart(const v1::Bookmark& start) override {
    epochs_.clear();
    awaited_.clear();
    start_ = start;
    taken_ = LaneBookmark(start, plan_.lanes);
  }

  std::optional<PendingBatch> Resolve(uint64_t epoch, uint64_t) override {
    auto merger = epochs_.find(epoch);
    if (merger == epochs_.end()) {
      v1::Bookmark fresh;
      fresh.set_epoch(epoch);
      const v1::Bookmark& start = epoch == start_.epoch() ? start_ : fresh;
      merger = epochs_.try_emplace(epoch, start, plan_, share_, next_id_).first;
      next_id_ += plan_.lanes;
    }
    const size_t room = std::min(kPrivateBytesAhead, context_.options.memory_bytes / 2);
    const bool step_fits = reported_bytes_ > 0 && reported_bytes_ <= room / 2 / share_.world_size;
    merger->second.DiscardOthers(ComputesAlone() && !step_fits);
    return merger->second.NextStep();
  }

  void OnTaken(PendingBatch& pending) override {
    if (pending.ends_epoch) {
      taken_ = LaneBookmark({}, plan_.lanes);
    } else {
      taken_.Apply(pending.delta);
    }
  }

  void Save(uint64_t, v1::Bookmark& bookmark) const override {
    taken_.Save(bookmark);
    bookmark.set_batch_size(plan_.resizable.batch.size);
  }

  void Request(BatchQueue& queue, const FetchLimits& limits, Requests& requests) override {
    NoteWorkers();
    NoteTickets(queue);
    FetchParts(queue, requests);
    FollowRequests follows;
    for (auto entry = epochs_.begin(); entry != epochs_.end();) {
      auto& [epoch, merger] = *entry;
      merger.Ask({limits.room, limits.chunk, BatchesAheadMax()});
      for (uint32_t lane : merger.TakeTouched()) {
        LaneFollower& follower = merger.follower(lane);
        if (merger.finished() && !follower.Awaits(queue)) {
          follower.Leave(follows);
          continue;
        }
        follower.log().ForgetBelow(follower.Update(Target(lane, follower.worker()),
                                                   merger.BoundsOf(lane), queue, follows));
        if (follower.worker() != WorkerId::kNone) has_run_[lane] = true;
      }
      const bool is_over =
          merger.finished() && (awaited_.empty() || awaited_.front().epoch > epoch);
      entry = is_over ? epochs_.erase(entry) : std::next(entry);
    }
    follows.MoveTo(requests);
  }

  Wait Waiting(uint64_t epoch, const PendingBatch* pending) const override {
    if (pending && pending->is_fetched) {
      return {absl::StrCat("a part of batch ", pending->index, " of lane ", pending->lane),
              pending->worker, pending->crashes};
    }
    const auto merger = epochs_.find(epoch);
    if (merger == epochs_.end()) return {"the first batch"};
    const uint32_t lane = pending ? pending->lane : merger->second.next_lane();
    const LaneFollower& follower = merger->second.follower(lane);
    return {follower.Name(pending ? pending->index : follower.log().known()),
            follower.worker() == WorkerId::kNone ? owners_[lane] : follower.worker(),
            follower.crashes()};
  }

  bool Follows(WorkerId worker) const override {
    for (const auto& [epoch, merger] : epochs_) {
      for (uint32_t lane = 0; lane < plan_.lanes; ++lane) {
        if (merger.follower(lane).IsAt(worker)) return true;
      }
    }
    return false;
  }

  Status OnMessage(WorkerId from, const v1::Header& header) override {
    if (header.has_routes()) {
      owners_.clear();
      for (uint64_t owner : header.routes().lane_owners()) owners_.push_back(WorkerId{owner});
      owners_.resize(plan_.lanes);
      placed_under_.reset();
    }
    if (!header.has_lane_report()) return {};
    const v1::LaneReport& report = header.lane_report();
    context_.stragglers.Add(from, report.batches(), report.compute_ns());
    reported_bytes_ = std::max<size_t>(1, report.batch_bytes());
    return LaneFollower::OnReport(from, report, [&](uint64_t id) -> LaneFollower* {
      for (auto& [epoch, merger] : epochs_) {
        const uint64_t lane = id - merger.follower(0).id();
        if (lane >= plan_.lanes) continue;
        merger.Touch(lane);
        return &merger.follower(lane);
      }
      return nullptr;
    });
  }

  int OnWorkerLost(const WorkerLoss& loss, BatchQueue& queue) override {
    lease_ticks_ = kLeaseTicks;
    int most = 0;
    for (auto& [epoch, merger] : epochs_) {
      for (uint32_t lane = 0; lane < plan_.lanes; ++lane) {
        most = std::max(most, merger.follower(lane).OnWorkerLost(loss, queue));
      }
    }
    return most;
  }

  void OnTick() override {
    if (lease_ticks_ == 1) placed_under_.reset();
    lease_ticks_ = std::max(0, lease_ticks_ - 1);
  }

 private:
  struct Awaited {
    uint64_t ticket = 0;
    uint64_t epoch = 0;
    uint32_t lane = 0;
  };

  uint32_t LanesPerStep() const { return plan_.round_size > 0 ? 1 : share_.world_size; }

  size_t BusyLanes() const {
    return std::min<size_t>(plan_.lanes, std::max(kBusyLanesMin, 2 * threads_));
  }

  // Whether its workers compute every rank's batches, and nobody takes the others.
  bool ComputesAlone() const {
    return context_.options.private_workers && !context_.has_peers && share_.world_size > 1;
  }

  uint64_t BatchesAheadMax() const {
    if (!ComputesAlone()) return UINT64_MAX;
    if (reported_bytes_ == 0) return std::max<size_t>(1, threads_);
    const size_t wanted = std::max(2 * BusyLanes(), kPrivateBytesAhead / reported_bytes_);
    return std::max<size_t>(1,
                            std::min(wanted, context_.options.memory_bytes / 2 / reported_bytes_));
  }

  // Any lane may have to move when the workers or the leases change.
  void NoteWorkers() {
    const Workers& workers = context_.workers;
    if (std::exchange(placed_under_, workers.changes) == workers.changes) return;
    threads_ = 0;
    for (const auto& [worker, threads] : workers.ready) threads_ += threads;
    for (const auto& [worker, threads] : workers.loading) threads_ += threads;
    for (auto& [epoch, merger] : epochs_) merger.TouchAll();
  }

  // Gives the new pending batches to their lanes, and touches the lanes whose batches have come.
  void NoteTickets(BatchQueue& queue) {
    for (uint64_t ticket : queue.TicketsFrom(next_ticket_)) {
      const PendingBatch& pending = *queue.Find(ticket);
      if (!pending.awaited()) continue;
      if (pending.is_fetched) {
        parts_.push_back(ticket);
        continue;
      }
      epochs_.at(pending.epoch).follower(pending.lane).Await(ticket);
      awaited_.push_back({ticket, pending.epoch, pending.lane});
    }
    next_ticket_ = queue.end_ticket();
    for (; !awaited_.empty() && !queue.Awaits(awaited_.front().ticket); awaited_.pop_front()) {
      epochs_.at(awaited_.front().epoch).Touch(awaited_.front().lane);
    }
    std::erase_if(parts_, [&](uint64_t ticket) { return !queue.Awaits(ticket); });
  }

  // Each rank that gets a part of a batch runs its lane again, so the ranks pick different workers.
  void FetchParts(BatchQueue& queue, Requests& requests) const {
    const std::map<WorkerId, uint32_t>& ready = context_.workers.ready;
    for (uint64_t ticket : parts_) {
      PendingBatch& pending = *queue.Find(ticket);
      if (ready.empty() || pending.worker != WorkerId::kNone) continue;
      pending.worker = std::next(ready.begin(), share_.rank % std::ssize(ready))->first;
      v1::Fetch& fetch =
          *requests.emplace_back(pending.worker, NewFetch(pending)).second.mutable_fetch();
      fetch.mutable_wanted()->add_indices(pending.index);
      fetch.mutable_wanted()->add_tickets(ticket);
    }
  }

  // The worker for a lane: its lease holder, if this reader can use it. Otherwise any worker will
  // do, and readers with the same workers pick the same one. kNone: leave the lane where it is.
  WorkerId Target(uint32_t lane, WorkerId current) const {
    const auto& [ready, loading, stalled, changes] = context_.workers;
    const WorkerId owner = owners_[lane];
    if (ready.contains(owner)) return owner;
    // A PeerRouter ends these waits itself.
    if (context_.options.peers && (owner == WorkerId::kNone || loading.contains(owner))) {
      return WorkerId::kNone;
    }
    const bool leased = owner != WorkerId::kNone;
    const bool is_starting =
        !has_run_[lane] && (leased ? loading.contains(owner) : !loading.empty());
    if (ready.empty() || is_starting || lease_ticks_ > 0 || (leased && ready.contains(current))) {
      return WorkerId::kNone;
    }
    return std::next(ready.begin(), static_cast<ptrdiff_t>(lane % ready.size()))->first;
  }

  ReadContext& context_;
  const Plan& plan_;
  const RankShare& share_;
  std::vector<WorkerId> owners_;
  std::vector<bool> has_run_;
  int lease_ticks_ = 0;
  std::optional<uint64_t> placed_under_;  // Workers::changes when all lanes were last touched.
  size_t threads_ = 0;
  size_t reported_bytes_ = 0;  // Of a recent batch. Zero until one is reported.
  uint64_t next_id_ = 0;
  uint64_t next_ticket_ = 0;     // The first that NoteTickets has not seen.
  std::deque<Awaited> awaited_;  // The batches that lanes deliver, from the oldest that is awaited.
  std::vector<uint64_t> parts_;  // The tickets of awaited batches that are fetched.
  v1::Bookmark start_;
  LaneBookmark taken_{{}, 0};
  std::map<uint64_t, LaneMerger> epochs_;  // Those that still need a worker.
};

}  // namespace

std::unique_ptr<FetchStrategy> MakeLaneStrategy(ReadContext& context) {
  return std::make_unique<LaneStrategy>(context);
}

}  // namespace headrace::service
