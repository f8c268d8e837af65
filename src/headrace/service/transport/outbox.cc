#include "headrace/service/transport/outbox.h"

#include <utility>

namespace headrace::service {
namespace {

constexpr size_t kReturnedBytesMax = 4 << 20;

}  // namespace

void Outbox::Post(Item item) {
  if (IsInherited()) return;
  std::unique_lock lock(mutex_);
  if (closed_) return;
  items_.push_back(std::move(item));
  lock.unlock();
  changed_.notify_one();
}

void Outbox::Return(uint64_t loan, size_t bytes) {
  if (IsInherited()) return;
  std::unique_lock lock(mutex_);
  if (closed_) return;
  returns_ += LocalRecord{LocalRecord::Kind::kReturn, loan}.Bytes();
  returned_bytes_ += bytes;
  if (returned_bytes_ < kReturnedBytesMax || !items_.empty()) return;
  items_.emplace_back();
  lock.unlock();
  changed_.notify_one();
}

void Outbox::BeginTurnLocked(std::string& bytes) {
  is_in_turn_ = true;
  bytes += returns_;
  returns_.clear();
  returned_bytes_ = 0;
}

std::optional<Outbox::Item> Outbox::Take(std::string& bytes) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return closed_ || (!is_in_turn_ && !items_.empty()); });
  if (closed_) return std::nullopt;
  BeginTurnLocked(bytes);
  Item item = std::move(items_.front());
  items_.pop_front();
  return item;
}

bool Outbox::TryTurn(std::string& bytes) {
  if (IsInherited()) return false;
  std::lock_guard lock(mutex_);
  if (closed_ || is_in_turn_ || !items_.empty()) return false;
  BeginTurnLocked(bytes);
  return true;
}

void Outbox::EndTurn(bool has_unsent) {
  std::unique_lock lock(mutex_);
  is_in_turn_ = false;
  if (has_unsent) items_.emplace_front();
  if (items_.empty()) return;
  lock.unlock();
  changed_.notify_one();
}

bool Outbox::Close() {
  std::deque<Item> dropped;  // Freeing these may post, so it happens after the lock is released.
  std::lock_guard lock(mutex_);
  dropped.swap(items_);
  changed_.notify_one();
  return !std::exchange(closed_, true);
}

}  // namespace headrace::service
