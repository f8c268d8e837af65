// The one interface behind all transports: an ordered, two-way stream of frames.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "headrace/base/buffer.h"

namespace headrace::rpc {

// Streams of this method ask any server about itself, or stop it.
inline constexpr char kAdminMethod[] = "/headrace.v1.Admin/Ask";

// One or more parts. The receiver gets each part whole, and aligned if the sender's was.
using Frame = std::vector<Buffer>;

inline constexpr size_t kFramePartsMax = 1 << 20;
inline constexpr size_t kFrameBytesMax = size_t{1} << 36;

// Called on a transport's thread. Must not block, or destroy the stream.
class StreamEvents {
 public:
  virtual ~StreamEvents() = default;
  // A dialled TCP stream has ended its handshake, and what has been sent so far is about to go out.
  virtual void OnOpen() {}
  virtual void OnFrame(Frame frame) = 0;
  // The peer closed, was lost, refused the stream or was never reached.
  virtual void OnClosed(const Status& reason) = 0;
};

// Thread-safe, and never blocks on the peer. The owner closes it before dropping it.
class Stream {
 public:
  virtual ~Stream() = default;
  // Queues the frame, whose bytes must not change from now on. Does nothing once closed.
  // The queue has no limit of its own: protocols send only what the peer has asked for.
  virtual void Send(Frame frame) = 0;
  // Drops what is queued. A peer that dialled gets `reason`, unless frames were still queued.
  virtual void Close(const Status& reason) = 0;
  // Memory that this stream sends most cheaply, or null if all is alike.
  virtual std::shared_ptr<Allocator> allocator() { return nullptr; }
  // The peer's IP address, or empty if the stream is not over a network.
  virtual std::string host() { return ""; }
};

using StreamPtr = std::shared_ptr<Stream>;
using EventsPtr = std::shared_ptr<StreamEvents>;

// Starts a stream. A failure arrives as OnClosed.
using Dial = std::function<StreamPtr(EventsPtr)>;
// Takes a new incoming stream, and returns the receiver of its events.
using Accept = std::function<EventsPtr(StreamPtr)>;

// Streams to a server in this process. Frames are handed over as they are.
Dial DialDirect(Accept accept);

}  // namespace headrace::rpc
