#include "headrace/service/worker/constant_download.h"

#include "headrace/service/defaults.h"

namespace headrace::service {
namespace {

constexpr uint64_t kRangeBytes = 2 << 20;
constexpr uint64_t kAskedBytesMax = 4 * kRangeBytes;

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
  if (!bytes) return InvalidArgument("a piece of a constant has no bytes");
  // Two readers may have been asked for it.
  if (!filling_ || range.digest() != filling_->digest() || range.offset() != filling_->filled()) {
    return {};
  }
  heard_at_ = now;
  return filling_->Append(bytes->data.view());
}

}  // namespace headrace::service
