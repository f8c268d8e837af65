#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "headrace/service/reader/connections.h"
#include "headrace/service/reader/peer_router.h"
#include "headrace/service/reader/reader_registration.h"
#include "headrace/service/reader/recent_bookmarks.h"
#include "headrace/service/reader/wait_meter.h"

namespace headrace::service {

// For a reader that the job's other readers do not notice. See Reader::StartProbe.
ReadOptions ProbeOptions(ReadOptions options);

// One rank's client of a job: it hands out the rank's batches, and prefetches into the next epoch.
// Thread-safe. Threads that share a pass each get different batches.
class Reader final : private EventLoop::Handler {
 public:
  // One iteration over an epoch.
  class Pass {
    friend class Reader;
    enum class State { kCurrent, kFinished, kSuperseded };
    State state_ = State::kCurrent;  // Guarded by the reader's mutex.
  };

  struct Stats {
    uint64_t epoch = 0;
    uint64_t step = 0;
    uint64_t valid_rows = 0;  // Of the last batch that was handed out.
    uint64_t batches = 0;
    uint64_t skipped = 0;
    uint64_t damaged = 0;
    uint64_t truncated = 0;
    uint64_t crashes = 0;          // How many of its workers have crashed.
    uint64_t others_progress = 0;  // Grows while it waits for consumers that are still reading.
    size_t buffered_bytes = 0;
    Duration waited{};
    bool reached_dispatcher = false;
  };

  // Why the trainer waits.
  struct Assessment {
    double wait_share = 0;  // The share of its recent time that this rank has waited.
    v1::Findings findings;  // The dispatcher's latest, about the whole job.
  };

  // Starts to connect, and returns at once.
  static StatusOr<std::unique_ptr<Reader>> Start(JobSpec spec, const ReadOptions& options,
                                                 std::unique_ptr<Network> network,
                                                 Environment& environment = Environment::Real());
  ~Reader() override { Close(); }

  // Starts a probe: a second reader, of any rank, that gets `contents` in place of the data, for at
  // most `steps_max` steps. It uses the job that this reader's workers have loaded, but has lanes
  // and leases of its own, joins no group and reports no statistics. Either may be closed first.
  StatusOr<std::unique_ptr<Reader>> StartProbe(uint32_t rank, v1::Open::Contents contents,
                                               uint64_t steps_max);

  // Waits until the job is loaded on all reachable workers, and on at least `workers_min`. Here and
  // in Next, DeadlineExceeded says what is awaited, and the caller may try again.
  Status Connect(size_t workers_min, TimePoint deadline);

  // Starts `epoch`, by default Schedule::NextPassEpoch. That supersedes any pass under way.
  std::shared_ptr<Pass> BeginPass(std::optional<uint64_t> epoch = std::nullopt);
  // The next batch, or none at the end of the pass.
  StatusOr<std::optional<Output>> Next(Pass& pass, TimePoint deadline);
  // See Schedule::Supply. It does nothing unless `pass` is under way.
  void Supply(const Pass& pass, std::vector<Supplied> samples);
  // Ends any pass under way, and sends the workers `spec`, which may differ only in its code. With
  // no spec, they free the job. A job with a supplied source starts freed, and each Reload gives it
  // new processes.
  void Reload(std::optional<JobSpec> spec);

  // These three are for a reader with ReadOptions::peers. See PeerRouter and Network.
  void SetPeers(std::vector<PeerLoader> loaders, std::vector<uint32_t> absent);
  StatusOr<uint16_t> OpenPeerPort(const std::string& ip);
  PeerRouter::Stats PeerStats();

  // See Schedule::AllowPadding.
  void AllowPadding();

  // Stops measuring the trainer until the next call of Next. For a pass that spans several epochs.
  void Pause();

  // For ordered jobs: the position after the batches handed out so far. It also works after Close.
  v1::Bookmark Save();
  // For statistics. See Schedule::Reached.
  v1::Bookmark Reached();
  // Makes the next pass begin at `bookmark`. That supersedes any pass under way.
  Status Resume(const v1::Bookmark& bookmark);
  // Like Resume, for another step of the same run: a pass under way goes on from there.
  Status Seek(const v1::Bookmark& bookmark);
  // For an ordered job with lanes: the last known bookmark of this run that is not after `step`.
  // The reader notes one now and then, and Remember adds one that a probe has found. They are
  // forgotten when a pass is superseded or a new one begins.
  std::optional<v1::Bookmark> BookmarkBefore(uint64_t epoch, uint64_t step);
  void Remember(v1::Bookmark bookmark);

  // Wakes all callers, and makes later calls return Cancelled. A reader in a group sends its Leave.
  void BeginClose();
  bool IsLeaving();
  // BeginClose, and then waits briefly for the Leave to be acknowledged and closes all links.
  void Close();

  Stats stats();
  Assessment Assess();
  std::vector<WorkerStats> workers();
  std::vector<std::string> TakeWarnings();
  std::vector<std::string> TakeNotes();

 private:
  // What SetPeers was last given. A reader shares it with its probes.
  struct KnownPeers {
    std::mutex mutex;  // Guards all below.
    std::vector<PeerLoader> loaders;
    std::vector<uint32_t> absent;
    uint64_t version = 0;
  };

  // `open` has the job's id and instance.
  Reader(JobSpec spec, Plan plan, v1::Open open, const ReadOptions& options,
         std::shared_ptr<Network> network, Environment& environment);

  void OnPacket(LinkId link, Packet packet) override;
  void OnClosed(LinkId link, const Status& reason) override;
  void OnTick(TimePoint now) override;

  // Runs `event` under the lock, and then sends the schedule's requests and wakes the callers.
  template <typename Event>
  void Handle(Event event);
  Status OnDispatcherPacketLocked(Packet packet);
  void RouteLanesLocked();
  Effects AdvanceLocked();
  void PostAdvanceLocked();
  void SupersedeLocked();
  void NoteBookmarkLocked();
  // The error that blocks the next batch: a permanent failure, or a coordinated rank that is gone.
  Status ObstacleLocked() const;
  bool ReadyLocked(const Pass& pass) const;
  Status StillWaitingLocked(const FetchStrategy::Wait& wait) const;
  void PassOverLocked(const Pass& pass);
  StatusOr<std::optional<Output>> TakeLocked(Pass& pass);
  void MeterLocked(WaitMeter::State state);
  // Sends the dispatcher a v1::ReaderReport, if one is due or the reader is closing.
  void ReportLocked(bool is_last);

  const Plan plan_;
  const ReadOptions options_;
  const std::string job_id_;
  Environment& environment_;
  std::mutex close_mutex_;            // Held through Close.
  std::shared_ptr<Network> network_;  // Its probes have it too.
  EventLoop loop_;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  Schedule schedule_;
  std::vector<std::string> warnings_;
  uint32_t idle_above_ = 0;  // If not zero, warn when there are more workers than this.
  // These two are empty once it is closed.
  std::optional<ReaderRegistration> registration_;
  std::optional<Connections> connections_;
  std::optional<PeerRouter> router_;
  // Only StartProbe replaces it, in the new probe.
  std::shared_ptr<KnownPeers> known_peers_ = std::make_shared<KnownPeers>();
  uint64_t peers_version_ = 0;  // The one that the router has.
  Status failure_;              // Once set, every call returns it.
  bool leaving_ = false;
  LinkId left_on_ = LinkId::kNone;
  std::shared_ptr<Pass> pass_;
  bool advance_posted_ = false;
  int connecting_ = 0;
  int waiting_ = 0;  // How many calls of Next are blocked.
  Stats stats_;
  WaitMeter meter_;
  Duration report_interval_{};  // Zero: the dispatcher wants none.
  v1::Findings findings_;
  RecentBookmarks recent_;
  TimePoint next_note_;
};

}  // namespace headrace::service
