#pragma once

#include <memory>
#include <optional>

#include "headrace/service/reader/fetch_strategy.h"
#include "headrace/service/reader/skip_counter.h"

namespace headrace::service {

// Fails if the bookmark cannot be a position in this plan.
Status CheckBookmark(const v1::Bookmark& bookmark, const Plan& plan);

// For an indexed plan: the bookmark of a rank that has read on from `start` up to `step`, or up to
// the end of its epoch if that comes first. `step` is not before `start`.
v1::Bookmark IndexedBookmarkAt(uint64_t step, const v1::Bookmark& start, const Plan& plan,
                               const RankShare& share, uint64_t seed);

// Decides which batches a rank requests, from which worker and when, and hands them out. A pure
// state machine: call Advance after any events, and send the requests that it returns.
//
// Every request names its batches, so repeating one after a worker's loss neither drops nor repeats
// a batch. The batches held and requested stay within the memory budget. That is the only
// back-pressure.
class Schedule {
 public:
  // `seed` is different for each reader.
  Schedule(const Plan& plan, const v1::Job& job, const ReadOptions& options, uint64_t seed);

  void OnWorkerLoading(WorkerId worker, uint32_t threads);
  void OnWorkerReady(WorkerId worker, uint32_t threads);
  // The worker gets no new requests, but may finish those that it has.
  void OnWorkerDraining(WorkerId worker);
  // Until the worker is ready again, others are also asked for its work. The first answer counts.
  void OnWorkerStalled(WorkerId worker);
  void OnWorkerLost(const WorkerLoss& loss);
  // Whether other ranks read from its private workers, or are still expected to.
  void SetHasPeers(bool has_peers) { context_.has_peers = has_peers; }
  // `from` is kNone for a packet from the dispatcher.
  Status OnPacket(WorkerId from, Packet packet);
  void OnTick(TimePoint now);
  Requests Advance();

  // The epoch of the next pass: the next one if this pass has handed out a batch. There are two
  // exceptions. A first pass of exactly one batch is a peek, as in next(iter(loader)), which only
  // some ranks may take, so it does not use up the epoch. And a consumer stays in its epoch.
  uint64_t NextPassEpoch() const;
  // Lets the next pass of one batch count as a peek again. For a caller that chooses the epoch.
  void AllowPeek() { has_peeked_ = false; }
  // Moves to the start of `epoch`, and keeps the prefetched batches if they come next anyway. After
  // a Resume into `epoch` and at most a peek, it moves to the resumed position instead. A consumer
  // cannot go back, so it stays where it is in its current epoch.
  void Restart(uint64_t epoch);
  // Moves to a bookmark that CheckBookmark has accepted.
  void Resume(v1::Bookmark bookmark);
  // The job's code has changed, so Restart keeps nothing that was prefetched.
  void Outdate() { is_outdated_ = true; }
  // Frees the batches that are held. Only Restart and Resume make the schedule usable again.
  void Clear();

  // For a supplied source: adds samples to the present epoch, which has no end.
  void Supply(std::vector<Supplied> samples);

  // The trainer reads `valid_rows`, so batches that cannot be spread may be padded.
  void AllowPadding() { allows_padding_ = true; }

  // Whether Take may be called.
  bool Ready() const { return NextReady().has_value(); }
  bool AtEnd() const { return !queue_.entries.empty() && queue_.entries.front().ends_epoch; }
  // If the next step has nothing but bad samples, and no other rank needs this one to take it,
  // takes it without handing anything out. Returns whether it did.
  bool PassOverStandIn();
  // The next batch, or none at the end of the epoch, which then advances. An error is returned
  // again and again, until Restart or Resume.
  StatusOr<std::optional<Output>> Take();
  // Whether enough batches have been taken that Advance would have something to send.
  bool WantsAdvance() const;
  // The trainer asks for a batch, or still waits for one. Returns whether Advance is due.
  bool OnWanted();
  FetchStrategy::Wait Waiting() const;
  bool Uses(WorkerId worker) const;
  // The oldest unanswered ticket, or NextTicket if there is none.
  uint64_t FirstAwaitedTicket() const;
  uint64_t NextTicket() const { return queue_.end_ticket(); }

  // For an ordered job: the position after the batches that were taken.
  v1::Bookmark Save() const;
  // Likewise, but for a source with inputs it stays at an epoch's end until the next has a batch.
  v1::Bookmark Reached() const { return taken_ == 0 && finished_ ? *finished_ : Save(); }
  // What to tell the dispatcher on closing.
  v1::Leave Leave() const;

  uint64_t epoch() const { return epoch_; }
  uint64_t step() const { return (epoch_ == start_.epoch() ? start_.step() : 0) + taken_; }
  // Whether Restart of the present epoch would change nothing.
  bool fresh() const {
    return started_ && (is_consumer_ || (taken_ == 0 && !failed_ && !is_outdated_));
  }
  size_t buffered_bytes() const { return buffered_bytes_; }
  // See Consumer::others_progress.
  uint64_t others_progress() const {
    return context_.consumer ? context_.consumer->others_progress() : 0;
  }
  // How many batches its memory holds. Zero until one has come.
  size_t BatchesMax() const;
  // How many samples skip_errors dropped, and log lines about them. Prefetched epochs do not count.
  uint64_t skipped() const { return skips_.Skipped(EpochUnderWay()); }
  // Whether it counts them in its own batches, and not in lanes.
  bool skips_alone() const { return context_.plan.indexed(); }
  // How many files were read for its batches in spite of damage.
  uint64_t damaged() const { return skips_.Damaged(); }
  uint64_t truncated() const { return skips_.Truncated(); }
  std::vector<std::string> TakeNotes() { return skips_.TakeNotes(EpochUnderWay()); }

 private:
  std::optional<uint64_t> EpochUnderWay() const {
    return taken_ > 0 || failed_ ? std::optional(epoch_) : std::nullopt;
  }
  bool KeepsStep() const {
    const RankShare& share = context_.options.share;
    return share.world_size > 1 && share.last_step != LastStep::kUneven;
  }
  uint64_t HandedOut() const { return taken_ - passed_over_; }
  bool IsPeek() const { return HandedOut() == 1 && !has_peeked_; }
  void Begin(v1::Bookmark bookmark);
  // A consumer drops its lanes, and claims nothing until its trainer asks for a batch again.
  void ReleaseLanes();
  void WithdrawRequests();
  Status OnBatches(const v1::Batches& batches, std::vector<Element> elements);
  void Measure(size_t bytes_max, double nanoseconds_each);
  void NoteLarger(size_t bytes);
  bool IsFull() const;
  size_t PrefetchLimit() const;
  size_t Chunk() const;  // How many batches are worth one request.
  size_t StepsPerRequest() const;
  bool MayResolve() const;
  uint64_t StepsLeft() const;  // See ReadOptions::steps_max.
  size_t Room() const;         // How many more batches may be resolved now.
  std::optional<size_t> NextReady() const;

  ReadContext context_;
  const bool is_consumer_;
  std::unique_ptr<FetchStrategy> strategy_;
  SkipCounter skips_{context_.plan, context_.options.share.world_size};
  BatchQueue queue_;
  size_t held_ = 0;  // The entries of queue_ that are not taken.
  size_t buffered_bytes_ = 0;
  size_t promised_bytes_ = 0;  // The known sizes of awaited batches.
  Requests due_;
  int backoff_ticks_ = 0;  // No requests are sent until these have passed.

  // Where reading last began. The steps that were taken and resolved count from there, or from the
  // start of a later epoch.
  v1::Bookmark start_;
  std::optional<v1::Bookmark> finished_;  // The end of the last epoch since then. See Reached.
  uint64_t epoch_ = 0;
  uint64_t taken_ = 0;
  uint64_t passed_over_ = 0;  // Of those that were taken.
  uint64_t resolved_epoch_ = 0;
  uint64_t resolved_ = 0;
  bool started_ = false;
  bool halted_ = false;  // The last entry of queue_ is an error.
  bool failed_ = false;  // Take has given an error.
  bool paused_ = false;  // A consumer is between epochs, or has released its lanes.
  bool released_lanes_ = false;
  bool is_outdated_ = false;

  bool has_peeked_ = false;  // An earlier pass has handed out a batch. See NextPassEpoch.
  bool allows_padding_ = false;
  bool pads_ = false;  // It has handed out a batch of an epoch with padding.

  // The size and compute time of recent batches. Zero until one has come.
  size_t batch_bytes_ = 0;
  double batch_nanoseconds_ = 0;
};

}  // namespace headrace::service
