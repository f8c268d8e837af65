#include "headrace/service/reader/consumer.h"

#include <algorithm>
#include <utility>

#include "headrace/service/stock.h"

namespace headrace::service {
namespace {

constexpr uint64_t kWindowMin = 4;
constexpr Duration kReceiptInterval = std::chrono::milliseconds(200);
// A lane that has moved replays some of its input. It stays for several times as long as that took.
constexpr int kIdleTimesPerMove = 4;
constexpr Duration kIdleTimeMin = std::chrono::milliseconds(100);
constexpr Duration kIdleTimeMax = std::chrono::seconds(60);

}  // namespace

bool Consumer::OnEnrolled(const v1::Enrolled& enrolled) {
  if (open_) open_->sent = false;
  return std::exchange(revocations_, enrolled.revocations()) != enrolled.revocations();
}

void Consumer::OnTick(TimePoint now) {
  now_ = now;
  appetite_ /= 2;
}

void Consumer::OnTaken(uint64_t lane, uint64_t index, const Position& position) {
  Acknowledge();
  ++taken_;
  ++appetite_;
  v1::Receipt::Lane& moved = in_hand_.emplace();
  moved.set_id(lane);
  moved.set_index(index);
  SetPosition(*moved.mutable_position(), position);
  if (!adopted_ || adopted_->first != lane) return;
  idle_time_ =
      std::clamp(kIdleTimesPerMove * (now_ - adopted_->second), kIdleTimeMin, kIdleTimeMax);
  adopted_.reset();
}

void Consumer::OnDone(uint64_t lane) {
  const bool is_in_hand = in_hand_ && in_hand_->id() == lane;
  v1::Receipt::Lane& moved = is_in_hand ? *in_hand_ : moved_[lane];
  moved.set_id(lane);
  moved.set_done(true);
  has_finished_lane_ |= !is_in_hand;
}

bool Consumer::Acknowledge() {
  if (!in_hand_) return false;
  has_finished_lane_ |= in_hand_->done();
  moved_[in_hand_->id()].Swap(&*in_hand_);
  in_hand_.reset();
  return true;
}

bool Consumer::OnWanted() {
  wanted_at_ = now_;
  return Acknowledge();
}

v1::Receipt Consumer::LastReceipt() const {
  v1::Receipt receipt = MakeReceipt(taken_);
  if (in_hand_) *receipt.add_lanes() = *in_hand_;
  receipt.set_taken(taken_);
  return receipt;
}

void Consumer::Release() {
  Acknowledge();
  // The open claim may never have arrived.
  for (const v1::Receipt::Lane& lane :
       (open_ ? open_->claim : v1::Claim::default_instance()).receipt().lanes()) {
    moved_.try_emplace(lane.id(), lane);
  }
  releases_ = last_serial_ > 0;
  open_.reset();
  adopted_.reset();
  recall_ = {};
}

uint64_t Consumer::Window() const { return std::max(kWindowMin, 2 * appetite()); }

bool Consumer::OwesReceipt() const {
  if (open_) return false;
  const uint64_t left = limit_ - taken_;
  const bool has_news = Received() != told_received_;
  const bool is_stale = has_news || left > 2 * Window();
  return releases_ || has_finished_lane_ || (has_news && left <= Window() / 2) ||
         (is_stale && now_ - told_at_ >= kReceiptInterval);
}

v1::Receipt Consumer::MakeReceipt(uint64_t limit) const {
  v1::Receipt receipt;
  if (open_) *receipt.mutable_lanes() = open_->claim.receipt().lanes();
  for (const auto& [id, lane] : moved_) *receipt.add_lanes() = lane;
  receipt.set_taken(Received());
  receipt.set_limit(limit);
  receipt.set_releases(releases_);
  return receipt;
}

void Consumer::Open(v1::Claim claim) {
  claim.set_serial(++last_serial_);
  *claim.mutable_receipt() = MakeReceipt(Received() + Window());
  limit_ = std::min(limit_, claim.receipt().limit());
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
  limit_ = open_->claim.receipt().limit();
  if (grant.has_others_taken() &&
      std::exchange(others_taken_, grant.others_taken()) != grant.others_taken()) {
    ++others_progress_;
  }
  if (grant.has_remnant()) {
    adopted_ = {RemnantLane(grant), now_};
    recall_ = {};
  }
  v1::Claim answered = std::move(open_->claim);
  open_.reset();
  return answered;
}

bool Consumer::ShouldGiveBack(uint64_t epoch) const {
  const Duration idle_time = adopted_ ? std::max(idle_time_, kIdleTime) : idle_time_;
  return recall_.first == epoch && now_ < recall_.second && now_ - wanted_at_ >= idle_time;
}

}  // namespace headrace::service
