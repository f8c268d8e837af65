#pragma once

#include <memory>
#include <optional>

#include "headrace/service/reader/fetch_strategy.h"
#include "headrace/service/reader/skip_counter.h"

namespace headrace::service {

// Fails if the bookmark cannot be a place in the plan.
Status CheckBookmark(const v1::Bookmark& bookmark, const Plan& plan);

// Decides which batches a rank asks of whom and when, and hands them out.
// A pure state machine: call Advance after the events, and send what it returns.
//
// Every request names its batches, so asking again after a loss neither drops nor repeats any. The
// batches held and asked for stay within the memory budget, which is all the back-pressure there
// is.
class Schedule {
 public:
  // `seed` is different for each reader.
  Schedule(const Plan& plan, const v1::Job& job, const ReadOptions& options, uint64_t seed);

  void OnWorkerLoading(WorkerId worker, uint32_t threads);
  void OnWorkerReady(WorkerId worker, uint32_t threads);
  // It is asked for nothing new, but finishes what it has.
  void OnWorkerDraining(WorkerId worker);
  // Until it is ready again, its work goes to others too. The first answer counts.
  void OnWorkerStalled(WorkerId worker);
  void OnWorkerLost(const WorkerLoss& loss);
  // With WorkerId::kNone, from the dispatcher.
  Status OnPacket(WorkerId from, Packet packet);
  void OnTick(TimePoint now);
  Requests Advance();

  // A pass that has handed out a batch uses up its epoch. The exception is a first look at a single
  // batch, which one rank may take and the others not. A consumer of a shared stream goes on.
  uint64_t NextPassEpoch() const;
  // For when the caller has chosen the epoch: the next look counts as the first again.
  void AllowPeek() { has_peeked_ = false; }
  // Moves to the start of `epoch`. Keeps what was prefetched if that is next anyway, and keeps its
  // place in `epoch` if there has been no more than a look since Resume. A consumer of a shared
  // stream cannot go back, and stays where it is in its present epoch.
  void Restart(uint64_t epoch);
  // Moves to a place that CheckBookmark accepts.
  void Resume(v1::Bookmark bookmark);
  // The job's code has changed, so Restart keeps nothing that was prefetched.
  void Outdate() { is_outdated_ = true; }
  // Frees the batches that are held. Only Restart and Resume make the schedule usable again.
  void Clear();

  // For a supplied source: adds samples to the present epoch, which has no end.
  void Supply(std::vector<Supplied> samples);

  // The trainer heeds `valid_rows`, so batches that cannot be spread may be padded.
  void AllowPadding() { allows_padding_ = true; }

  // Whether Take may be called.
  bool Ready() const { return NextReady().has_value(); }
  bool AtEnd() const { return !queue_.entries.empty() && queue_.entries.front().ends_epoch; }
  // The next batch, or none at the end of the epoch, which then advances.
  // An error stays in place until the schedule moves.
  StatusOr<std::optional<Output>> Take();
  // Whether enough has been taken for Advance to have something to ask.
  bool WantsAdvance() const;
  // The trainer asks for a batch, or still waits for one. Returns whether Advance is due.
  bool OnWanted();
  FetchStrategy::Wait Waiting() const;
  bool Uses(WorkerId worker) const;
  // Of the first slot that has no answer yet, or else of the next one. And that of the next one.
  uint64_t FirstAwaitedTicket() const;
  uint64_t NextTicket() const { return queue_.first_ticket + queue_.entries.size(); }

  // The place after the batches that were taken, in an ordered job.
  v1::Bookmark Save() const;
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
  // What skip_errors has dropped, and lines for the log about it. An epoch that has only been
  // prefetched does not count.
  uint64_t skipped() const { return skips_.Skipped(EpochUnderWay()); }
  std::vector<std::string> TakeNotes() { return skips_.TakeNotes(EpochUnderWay()); }

 private:
  std::optional<uint64_t> EpochUnderWay() const {
    return taken_ > 0 || failed_ ? std::optional(epoch_) : std::nullopt;
  }
  bool IsPeek() const { return taken_ == 1 && !has_peeked_; }
  void Begin(v1::Bookmark bookmark);
  // A consumer drops its lanes, and claims nothing until its trainer is back.
  void ReleaseLanes();
  void WithdrawRequests();
  Status OnBatches(const v1::Batches& batches, std::vector<Element> elements);
  void Measure(size_t bytes_max, double nanoseconds_each);
  void NoteLarger(size_t bytes);
  bool IsFull() const;
  size_t PrefetchLimit() const;
  size_t Chunk() const;
  bool MayResolve() const;
  size_t Room() const;
  std::optional<size_t> NextReady() const;

  ReadContext context_;
  const bool is_consumer_;
  std::unique_ptr<FetchStrategy> strategy_;
  SkipCounter skips_{context_.plan};
  BatchQueue queue_;
  size_t held_ = 0;  // The slots that are not taken.
  size_t buffered_bytes_ = 0;
  size_t promised_bytes_ = 0;  // Of awaited slots, as far as they are known.
  Requests due_;
  int backoff_ticks_ = 0;  // Nothing is asked for until they have passed.

  // Where reading last began. From there or an epoch's start, the steps handed out and resolved.
  v1::Bookmark start_;
  uint64_t epoch_ = 0;
  uint64_t taken_ = 0;
  uint64_t resolved_epoch_ = 0;
  uint64_t resolved_ = 0;
  bool started_ = false;
  bool halted_ = false;  // The last slot is an error.
  bool failed_ = false;  // Take has given an error.
  bool paused_ = false;  // A consumer is between epochs, or has given its lanes back.
  bool released_lanes_ = false;
  bool is_outdated_ = false;

  bool has_peeked_ = false;  // An earlier pass has handed out a batch; see AllowPeek.
  bool allows_padding_ = false;
  bool pads_ = false;  // It has handed out a batch of an epoch with padding.

  // Of recent batches. Zero until one has come.
  size_t batch_bytes_ = 0;
  double batch_nanoseconds_ = 0;
};

}  // namespace headrace::service
