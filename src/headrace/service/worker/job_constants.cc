#include "headrace/service/worker/job_constants.h"

#include <algorithm>

#include "headrace/service/defaults.h"

namespace headrace::service {
namespace {

constexpr uint64_t kRangeBytes = 2 << 20;
constexpr uint64_t kAskedBytesMax = 4 * kRangeBytes;

// A constant of any size is kept this long, which covers the usual gap between two epochs.
constexpr Duration kGrace = std::chrono::seconds(5);
constexpr Duration kIdleTimeMax = std::chrono::minutes(10);
// Each holds two descriptors and a thread.
constexpr size_t kIdleCountMax = 32;

}  // namespace

ConstantDownload::ConstantDownload(const v1::Load& load) {
  for (const v1::Load::Shared& shared : load.shared()) {
    searches_.emplace_back(shared.digest(), shared.size());
  }
}

Status ConstantDownload::Advance(const std::set<LinkId>& readers, TimePoint now, Effects& effects) {
  while (!done() && (!filling_ || filling_->is_whole())) {
    if (filling_) {
      constants_.push_back(std::exchange(filling_, nullptr));
      continue;
    }
    HR_ASSIGN_OR_RETURN(filling_, searches_[constants_.size()].Poll(now));
    if (!filling_) return {};
    asked_ = 0;
    heard_at_ = now;
  }
  if (done() || readers.empty()) return {};
  if (!readers.contains(source_) ||
      (now - heard_at_ > kDefaultWorkerTimeout && readers.size() > 1)) {
    const auto next = readers.upper_bound(source_);
    source_ = next == readers.end() ? *readers.begin() : *next;
    asked_ = filling_->filled();
    heard_at_ = now;
  }
  asked_ = std::max(asked_, filling_->filled());
  while (asked_ < std::min(filling_->size(), filling_->filled() + kAskedBytesMax)) {
    v1::ConstantRange& range = *effects.Send(source_).header.mutable_constant_range();
    range.set_digest(filling_->digest());
    range.set_offset(asked_);
    range.set_size(std::min(kRangeBytes, filling_->size() - asked_));
    asked_ += range.size();
  }
  return {};
}

Status ConstantDownload::OnRange(const Packet& packet, TimePoint now) {
  const v1::ConstantRange& range = packet.header.constant_range();
  const Blob* bytes = packet.elements.empty() ? nullptr : packet.elements[0].As<Blob>();
  if (!bytes) return InvalidArgument("a range of a constant has no bytes");
  // Ignore a duplicate, since two readers may have been asked for the same range.
  if (!filling_ || range.digest() != filling_->digest() || range.offset() != filling_->filled()) {
    return {};
  }
  heard_at_ = now;
  return filling_->Append(bytes->data.view());
}

void ConstantCache::Add(const SharedConstant::Ptr& constant, TimePoint now) {
  if (bytes_max_ > 0) entries_[constant->digest()] = {constant, now};
}

void ConstantCache::OnTick(TimePoint now) {
  std::vector<Entry*> idle;
  for (auto& [digest, entry] : entries_) {
    if (entry.constant.use_count() > 1) entry.used_at = now;
    if (now - entry.used_at > kGrace) idle.push_back(&entry);
  }
  std::ranges::sort(idle, std::greater(), &Entry::used_at);
  size_t room = bytes_max_;
  size_t count = 0;
  for (Entry* entry : idle) {
    const size_t size = entry->constant->size();
    if (size > room || ++count > kIdleCountMax || now - entry->used_at > kIdleTimeMax) {
      entry->constant = nullptr;
    } else {
      room -= size;
    }
  }
  std::erase_if(entries_, [](const auto& entry) { return !entry.second.constant; });
}

}  // namespace headrace::service
