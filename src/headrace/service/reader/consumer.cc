#include "headrace/service/reader/consumer.h"

#include <algorithm>
#include <utility>

#include "headrace/service/unassigned_splits.h"

namespace headrace::service {
namespace {

constexpr uint64_t kCreditMin = 4;
constexpr Duration kAckInterval = std::chrono::milliseconds(200);
// A lane that changes consumer replays some input. It may then be idle for 4 times as long as that.
constexpr int kIdleTimesPerMove = 4;
constexpr Duration kIdleTimeMin = std::chrono::milliseconds(100);
constexpr Duration kIdleTimeMax = std::chrono::seconds(60);

}  // namespace

bool Consumer::OnAdmitted(const v1::Admitted& admitted) {
  if (open_) open_->sent = false;
  return std::exchange(revocations_, admitted.revocations()) != admitted.revocations();
}

void Consumer::OnTick(TimePoint now) {
  now_ = now;
  recent_takes_ /= 2;
}

void Consumer::OnTaken(uint64_t lane, uint64_t index, const Position& position) {
  Acknowledge();
  ++taken_;
  ++recent_takes_;
  v1::Ack::Lane& moved = unacked_.emplace();
  moved.set_id(lane);
  moved.set_index(index);
  SetPosition(*moved.mutable_position(), position);
  if (!adopted_ || adopted_->first != lane) return;
  idle_time_ =
      std::clamp(kIdleTimesPerMove * (now_ - adopted_->second), kIdleTimeMin, kIdleTimeMax);
  adopted_.reset();
}

void Consumer::OnDone(uint64_t lane) {
  const bool is_unacked = unacked_ && unacked_->id() == lane;
  v1::Ack::Lane& moved = is_unacked ? *unacked_ : moved_[lane];
  moved.set_id(lane);
  moved.set_done(true);
  has_finished_lane_ |= !is_unacked;
}

bool Consumer::Acknowledge() {
  if (!unacked_) return false;
  has_finished_lane_ |= unacked_->done();
  moved_[unacked_->id()].Swap(&*unacked_);
  unacked_.reset();
  return true;
}

bool Consumer::OnWanted() {
  wanted_at_ = now_;
  return Acknowledge();
}

v1::Ack Consumer::LastAck() const {
  v1::Ack ack = MakeAck(taken_);
  if (unacked_) *ack.add_lanes() = *unacked_;
  ack.set_taken(taken_);
  return ack;
}

void Consumer::Release() {
  Acknowledge();
  // The open claim may never have arrived, so its acknowledgements are sent again.
  for (const v1::Ack::Lane& lane :
       (open_ ? open_->claim : v1::Claim::default_instance()).ack().lanes()) {
    moved_.try_emplace(lane.id(), lane);
  }
  releases_ = last_serial_ > 0;
  open_.reset();
  adopted_.reset();
  recall_ = {};
}

uint64_t Consumer::Credit() const { return std::max(kCreditMin, 2 * recent_takes()); }

bool Consumer::OwesAck() const {
  if (open_) return false;
  const uint64_t left = limit_ - taken_;
  const bool has_new_acks = Received() != told_received_;
  const bool is_stale = has_new_acks || left > 2 * Credit();
  return releases_ || has_finished_lane_ || (has_new_acks && left <= Credit() / 2) ||
         (is_stale && now_ - told_at_ >= kAckInterval);
}

v1::Ack Consumer::MakeAck(uint64_t limit) const {
  v1::Ack ack;
  if (open_) *ack.mutable_lanes() = open_->claim.ack().lanes();
  for (const auto& [id, lane] : moved_) *ack.add_lanes() = lane;
  ack.set_taken(Received());
  ack.set_limit(limit);
  ack.set_releases(releases_);
  return ack;
}

void Consumer::Open(v1::Claim claim) {
  claim.set_serial(++last_serial_);
  *claim.mutable_ack() = MakeAck(Received() + Credit());
  limit_ = std::min(limit_, claim.ack().limit());
  told_received_ = Received();
  told_at_ = now_;
  moved_.clear();
  releases_ = has_finished_lane_ = false;
  open_ = {std::move(claim)};
}

std::optional<v1::Claim> Consumer::TakeUnsent() {
  if (!open_ || std::exchange(open_->sent, true)) return std::nullopt;
  return open_->claim;
}

std::optional<v1::Claim> Consumer::OnGrant(const v1::Grant& grant) {
  if (!open_ || grant.serial() != open_->claim.serial()) return std::nullopt;
  limit_ = open_->claim.ack().limit();
  if (grant.has_others_taken() &&
      std::exchange(others_taken_, grant.others_taken()) != grant.others_taken()) {
    ++others_progress_;
  }
  if (grant.has_unfinished()) {
    adopted_ = {AdoptedLaneId(grant), now_};
    recall_ = {};
  }
  v1::Claim answered = std::move(open_->claim);
  open_.reset();
  return answered;
}

bool Consumer::ShouldReleaseLanes(uint64_t epoch) const {
  const Duration idle_time = adopted_ ? std::max(idle_time_, kIdleTime) : idle_time_;
  return recall_.first == epoch && now_ < recall_.second && now_ - wanted_at_ >= idle_time;
}

}  // namespace headrace::service
