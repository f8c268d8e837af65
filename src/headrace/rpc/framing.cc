#include "headrace/rpc/framing.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace headrace::rpc {

Buffer FramePrefix(const Frame& frame) {
  std::vector<uint64_t> numbers = {frame.size()};
  for (const Buffer& part : frame) numbers.push_back(part.size());
  return Buffer::CopyOf(
      {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(uint64_t)});
}

std::string FrameBytes(const Frame& frame) {
  std::string bytes(FramePrefix(frame).view());
  for (const Buffer& part : frame) bytes += part.view();
  return bytes;
}

Frame CloseFrame(const Status& reason) {
  return {Buffer::CopyOf(kMagic),
          Buffer::Adopt(static_cast<char>(reason.code()) + Message(reason))};
}

Status ReasonOfCloseFrame(const Frame& frame) {
  if (frame.size() != 2 || frame[0].view() != kMagic || frame[1].size() == 0) return {};
  const auto code = static_cast<StatusCode>(std::max<char>(1, frame[1].data()[0]));
  return Error(code, Piece(frame[1].view().substr(1)));
}

Status FrameAssembler::Feed(std::string_view bytes, std::vector<Frame>& frames) {
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), target_.size() - filled_);
    if (bytes.data() != Room().data()) std::memcpy(Room().data(), bytes.data(), count);
    filled_ += count;
    bytes.remove_prefix(count);
    while (filled_ == target_.size()) HR_RETURN_IF_ERROR(Advance(frames));
  }
  return {};
}

Status FrameAssembler::Advance(std::vector<Frame>& frames) {
  filled_ = 0;
  if (reading_ == Reading::kCount) {
    uint64_t count = 0;
    std::memcpy(&count, target_.data(), sizeof count);
    if (count == 0 || count > std::min(kFramePartsMax, frame_bytes_max_))
      return InvalidArgument("a frame has ", count, " parts");
    sizes_.resize(count);
    target_ = Buffer::Allocate(count * sizeof(uint64_t));
    reading_ = Reading::kSizes;
    return {};
  }
  if (reading_ == Reading::kSizes) {
    std::memcpy(sizes_.data(), target_.data(), target_.size());
    size_t room = frame_bytes_max_;
    for (uint64_t size : sizes_) {
      if (size > room) return InvalidArgument("a frame exceeds ", frame_bytes_max_, " bytes");
      room -= size;
    }
    reading_ = Reading::kParts;
  } else {
    frame_.push_back(std::move(target_));
  }
  if (frame_.size() < sizes_.size()) {
    HR_ASSIGN_OR_RETURN(target_, allocator_->Allocate(sizes_[frame_.size()]));
    return {};
  }
  frames.push_back(std::exchange(frame_, {}));
  target_ = Buffer::Allocate(sizeof(uint64_t));
  reading_ = Reading::kCount;
  return {};
}

}  // namespace headrace::rpc
