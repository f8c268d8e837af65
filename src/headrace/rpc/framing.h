// Frames on a stream of bytes: the number of parts, each part's size, and then the parts.
// The numbers are 64-bit and little-endian.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/rpc/stream.h"

namespace headrace::rpc {

inline constexpr std::string_view kMagic = "HEADRACE";

// What precedes the frame's parts.
Buffer FramePrefix(const Frame& frame);
// The prefix and a copy of the parts.
std::string FrameBytes(const Frame& frame);

// The frame that ends a stream. Its first part is kMagic, and its second a status code in one byte
// and the message.
Frame CloseFrame(const Status& reason);
// The reason in a close frame. OK for any other frame.
Status ReasonOfCloseFrame(const Frame& frame);

// Rebuilds frames from bytes that arrive in pieces of any size. Borrows `allocator`.
class FrameAssembler {
 public:
  FrameAssembler(Allocator& allocator, size_t frame_bytes_max)
      : allocator_(&allocator), frame_bytes_max_(frame_bytes_max) {}

  // Appends the frames that `bytes` completes. After an error it must not be called again.
  Status Feed(std::string_view bytes, std::vector<Frame>& frames);
  // Where the next bytes will be stored. If the caller reads into this span and passes it to Feed,
  // nothing is copied.
  std::span<char> Room() const { return {target_.data() + filled_, target_.size() - filled_}; }

 private:
  enum class Reading { kCount, kSizes, kParts };

  Status Advance(std::vector<Frame>& frames);

  Allocator* allocator_;
  size_t frame_bytes_max_;
  Reading reading_ = Reading::kCount;
  Buffer target_ = Buffer::Allocate(sizeof(uint64_t));
  size_t filled_ = 0;
  std::vector<uint64_t> sizes_;
  Frame frame_;
};

}  // namespace headrace::rpc
