#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "headrace/service/reader/connections.h"
#include "headrace/service/reader/reader_registration.h"
#include "headrace/service/reader/wait_meter.h"

namespace headrace::service {

// One rank's end of a job: hands out its batches, and prefetches into the next epoch.
// Thread-safe; threads that share a pass each get different batches.
class Reader final : private EventLoop::Handler {
 public:
  // One walk through an epoch.
  class Pass {
    friend class Reader;
    enum class State { kCurrent, kFinished, kSuperseded };
    State state_ = State::kCurrent;  // Guarded by the reader's mutex.
  };

  struct Stats {
    uint64_t epoch = 0;
    uint64_t step = 0;
    uint64_t valid_rows = 0;  // Of the batch handed out last.
    uint64_t batches = 0;
    uint64_t skipped = 0;
    uint64_t crashes = 0;          // Of workers that served it.
    uint64_t others_progress = 0;  // While it grows, a wait is not in vain.
    size_t buffered_bytes = 0;
    Duration waited{};
    bool reached_dispatcher = false;
  };

  // Why the trainer waits.
  struct Assessment {
    double wait_share = 0;  // This rank's, recently.
    v1::Findings findings;  // The dispatcher's latest, about the whole job.
  };

  // Starts to connect, and returns at once.
  static StatusOr<std::unique_ptr<Reader>> Start(JobSpec spec, const ReadOptions& options,
                                                 std::unique_ptr<Network> network,
                                                 Environment& environment = Environment::Real());
  ~Reader() override { Close(); }

  // Waits until the job is loaded on all workers that can be reached, and at least `workers_min`.
  // Here and in Next, DeadlineExceeded says what is awaited, and the call may be made again.
  Status Connect(size_t workers_min, TimePoint deadline);

  // Starts `epoch`, or else Schedule::NextPassEpoch. That supersedes a pass under way.
  std::shared_ptr<Pass> BeginPass(std::optional<uint64_t> epoch = std::nullopt);
  // The next batch, or none at the end of the pass.
  StatusOr<std::optional<Output>> Next(Pass& pass, TimePoint deadline);
  // See Schedule::Supply. It does nothing unless `pass` is under way.
  void Supply(const Pass& pass, std::vector<Supplied> samples);
  // Ends a pass under way, and gives the workers `spec`, which differs in its code alone. With
  // none, they free the job. A job with a supplied source begins so, and always gets new processes.
  void Reload(std::optional<JobSpec> spec);

  // See Schedule::AllowPadding.
  void AllowPadding();

  // For a pass that goes on across the trainer's epochs: the time until the next call of Next is
  // between two of them.
  void Pause();

  // For ordered jobs: the place after the batches handed out, also once it is closed.
  v1::Bookmark Save();
  // Makes the next pass begin at such a place. That supersedes a pass under way.
  Status Resume(const v1::Bookmark& bookmark);

  // Wakes all callers; later calls give Cancelled. A reader in a group starts to take its leave.
  void BeginClose();
  bool IsLeaving();
  // The same, and then waits briefly for the leave to be heard, and lets the workers free the job.
  void Close();

  Stats stats();
  Assessment Assess();
  std::vector<WorkerStats> workers();
  std::vector<std::string> TakeWarnings();
  std::vector<std::string> TakeNotes();

 private:
  Reader(JobSpec spec, Plan plan, const ReadOptions& options, std::unique_ptr<Network> network,
         Environment& environment);

  void OnPacket(LinkId link, Packet packet) override;
  void OnClosed(LinkId link, const Status& reason) override;
  void OnTick(TimePoint now) override;

  // Runs `event` under the lock, and then acts on the schedule.
  template <typename Event>
  void Handle(Event event);
  Status OnDispatcherPacketLocked(Packet packet);
  Effects AdvanceLocked();
  void PostAdvanceLocked();
  void SupersedeLocked();
  // What keeps the next batch from being handed out for good, or until a rank is back.
  Status ObstacleLocked() const;
  bool ReadyLocked(const Pass& pass) const;
  Status StillWaitingLocked(const FetchStrategy::Wait& wait) const;
  StatusOr<std::optional<Output>> TakeLocked(Pass& pass);
  void MeterLocked(WaitMeter::State state);
  // Sends the dispatcher an intake, if one is due or the reader is closing.
  void ReportLocked(bool is_last);

  const Plan plan_;
  Environment& environment_;
  std::mutex close_mutex_;  // Held through Close.
  std::unique_ptr<Network> network_;
  EventLoop loop_;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  Schedule schedule_;
  std::vector<std::string> warnings_;
  uint32_t idle_above_ = 0;  // If not zero, more workers than this deserve a warning.
  // These two are empty once it is closed.
  std::optional<ReaderRegistration> registration_;
  std::optional<Connections> connections_;
  Status failure_;  // Once set, every call returns it.
  bool leaving_ = false;
  LinkId left_on_ = LinkId::kNone;
  std::shared_ptr<Pass> pass_;
  bool advance_posted_ = false;
  int connecting_ = 0;
  int waiting_ = 0;  // Calls of Next.
  Stats stats_;
  WaitMeter meter_;
  Duration report_interval_{};  // Zero: the dispatcher wants none.
  v1::Findings findings_;
};

}  // namespace headrace::service
