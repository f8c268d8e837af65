#pragma once

#include <map>
#include <optional>

#include "headrace/service/packet.h"

namespace headrace::service {

// A consumer's side of the protocol with the dispatcher's SplitAssigner: its claims, and the
// acknowledgements that they carry. A pure state machine.
//
// A batch is acknowledged when the trainer asks for the next one, so the batch that a dying trainer
// was working on is repeated. Each Ack also announces a limit on the batches handed out. A higher
// limit applies only once the dispatcher has answered the claim. With 9 acknowledged and a limit of
// 13, a death repeats at most 4. The credit beyond the acknowledged batches is 4, or about 0.2 s of
// batches if that is more.
class Consumer {
 public:
  struct OpenClaim {
    v1::Claim claim;
    bool sent = false;
  };

  // Returns whether the dispatcher revoked its lanes while it was disconnected.
  bool OnAdmitted(const v1::Admitted& admitted);
  void OnTick(TimePoint now);

  // The trainer got a batch of `lane`, which continues at `index`. OnDone: the lane has no more.
  void OnTaken(uint64_t lane, uint64_t index, const Position& position);
  void OnDone(uint64_t lane);
  // The trainer asks for another batch. Returns whether that acknowledges one.
  bool OnWanted();
  bool has_unacked_batch() const { return unacked_.has_value(); }
  // The reader has dropped all its lanes. The answer to any open claim will be ignored.
  void Release();
  bool MayHandOut() const { return taken_ < limit_; }
  // About how many batches were taken in the last two ticks.
  uint64_t recent_takes() const { return static_cast<uint64_t>(recent_takes_); }

  // The claim that awaits its grant, or null.
  const v1::Claim* open_claim() const { return open_ ? &open_->claim : nullptr; }
  bool OwesAck() const;
  // Makes `claim` the open one, and adds its serial and Ack. No other claim may be open.
  void Open(v1::Claim claim);
  // The open claim, if it has yet to be sent.
  std::optional<v1::Claim> TakeUnsent();
  // Closes and returns the claim that `grant` answers. None if the grant is stale.
  std::optional<v1::Claim> OnGrant(const v1::Grant& grant);
  v1::Ack LastAck() const;
  // Grows while this consumer waits at an epoch's end and the others still hand out batches.
  uint64_t others_progress() const { return others_progress_; }

  // Consumers that have run out of work get this one's lanes if its trainer leaves them idle. That
  // lets one thread read several consumers, one after another, without a deadlock.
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
  std::optional<v1::Ack::Lane> unacked_;  // The lane and position after the latest batch.
  uint64_t told_received_ = 0;
  TimePoint told_at_;
  std::map<uint64_t, v1::Ack::Lane> moved_;  // Lanes that advanced since the last claim.
  bool releases_ = false;
  bool has_finished_lane_ = false;

  uint64_t others_taken_ = 0;
  uint64_t others_progress_ = 0;
  std::pair<uint64_t, TimePoint> recall_;  // The recalled epoch, and when the recall expires.
  TimePoint wanted_at_;
  Duration idle_time_ = kIdleTime;
  // A lane taken over, until its first batch.
  std::optional<std::pair<uint64_t, TimePoint>> adopted_;
};

}  // namespace headrace::service
