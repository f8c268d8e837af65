#pragma once

#include <map>
#include <optional>
#include <vector>

#include "headrace/service/packet.h"

namespace headrace::service {

// A consumer's dealings with the dispatcher: its claims, and the receipts that go with them.
// A pure state machine.
//
// A batch counts as received once the trainer asks for the next one, so the batch that it was
// working on when it died comes again. Each receipt announces how many more batches the consumer
// may hand out, and it keeps to the last that has been answered. That bounds what comes again if it
// dies: 4 batches, or as many as it takes in about 0.2 s.
class Consumer {
 public:
  struct OpenClaim {
    v1::Claim claim;
    bool sent = false;
  };

  // Returns whether its lanes have been taken from it meanwhile.
  bool OnAdmitted(const v1::Admitted& admitted);
  void OnTick(TimePoint now);

  // A lane has handed out a batch, or has been closed.
  void OnTaken(uint64_t lane, uint64_t index, const Position& position);
  void OnDone(uint64_t lane);
  // The trainer is back for more. Returns whether that acknowledges a batch.
  bool OnWanted();
  bool has_unacked_batch() const { return unacked_.has_value(); }
  // It has dropped all its lanes, and will ignore the answer to the open claim.
  void Release();
  bool MayHandOut() const { return taken_ < limit_; }
  // About as many as were taken in the last two ticks.
  uint64_t recent_takes() const { return static_cast<uint64_t>(recent_takes_); }

  // Null unless one awaits its answer.
  const v1::Claim* open_claim() const { return open_ ? &open_->claim : nullptr; }
  bool OwesAck() const;
  // Adds a serial and the receipt. There must be no open claim.
  void Open(v1::Claim claim);
  // The open claim, if it has yet to be sent.
  std::optional<v1::Claim> TakeUnsent();
  // The claim that it answers, which is then no longer open.
  std::optional<v1::Claim> OnGrant(const v1::Grant& grant);
  v1::Ack LastAck() const;
  // Grows while the others, for whom it waits at an epoch's end, hand out batches.
  uint64_t others_progress() const { return others_progress_; }

  // Others that have run out get its lanes if its trainer leaves them idle. So one thread may read
  // several consumers in turn.
  void OnRecall(uint64_t epoch) { recall_ = {epoch, now_ + 3 * kRecallInterval}; }
  bool ShouldReleaseLanes(uint64_t epoch) const;

 private:
  static constexpr Duration kIdleTime = std::chrono::milliseconds(500);

  bool Acknowledge();
  uint64_t Received() const { return taken_ - (unacked_ ? 1 : 0); }
  uint64_t Credit() const;
  v1::Ack MakeAck(uint64_t limit) const;

  TimePoint now_;
  uint64_t revocations_ = 0;
  uint64_t last_serial_ = 0;
  std::optional<OpenClaim> open_;

  uint64_t taken_ = 0;
  uint64_t limit_ = 0;
  double recent_takes_ = 0;
  std::optional<v1::Ack::Lane> unacked_;  // Where the latest batch leaves its lane.
  uint64_t told_received_ = 0;
  TimePoint told_at_;
  std::map<uint64_t, v1::Ack::Lane> moved_;  // Since the open claim was made.
  bool releases_ = false;
  bool has_finished_lane_ = false;

  uint64_t others_taken_ = 0;
  uint64_t others_progress_ = 0;
  std::pair<uint64_t, TimePoint> recall_;  // Its epoch, and until when it holds.
  TimePoint wanted_at_;
  Duration idle_time_ = kIdleTime;
  std::optional<std::pair<uint64_t, TimePoint>> adopted_;  // A remnant that has given no batch yet.
};

}  // namespace headrace::service
