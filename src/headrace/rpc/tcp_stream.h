// One connection of a TcpLoop. Internal.
#pragma once

#include <deque>
#include <mutex>

#include "headrace/base/clock.h"
#include "headrace/rpc/framing.h"
#include "headrace/rpc/private_socket.h"
#include "headrace/rpc/tcp.h"

namespace headrace::rpc {

inline constexpr std::string_view kTcpMagic = "HEADRACE";

class TcpStream final : public Stream, public std::enable_shared_from_this<TcpStream> {
 public:
  // How a server treats its callers. It outlives their streams' use by the loop.
  struct Door {
    TcpLoop::Service service;
    Accept accept;
    TcpLoop::Divert divert;
  };

  // A caller's end, which tries each of `peers`, socket addresses, in turn.
  TcpStream(int poller, std::deque<std::string> peers, const TcpLoop::Service& service,
            EventsPtr events);
  // A server's end.
  TcpStream(int poller, FileDescriptor socket, const Door& door);

  void Send(Frame frame) override;
  void Close(const Status& reason) override;

  // Makes `poller` report this stream, by its address. It fails if there is nothing to connect to.
  Status Begin();

  // The rest is for the loop's thread. After an error from either of the first two, it calls End.
  Status OnReady(uint32_t events);
  // Fails if a greeting or a farewell has taken too long.
  Status Check(TimePoint now);
  // Frees the socket, and tells the stream's events unless `reason` is OK.
  void End(const Status& reason);

 private:
  enum class Phase { kConnecting, kGreeting, kOpen };

  Status ConnectLocked(int last_error);
  void WatchLocked(int operation);
  void QueueLocked(Frame frame);
  void FlushLocked();
  Status Receive();
  // Takes the greeting from the front of `bytes`.
  Status Greet(std::string_view& bytes);
  Status Welcome(std::string_view hello);

  const int poller_;
  const TcpLoop::Service habits_;

  // These are the loop's.
  const Door* door_ = nullptr;
  std::deque<std::string> peers_;
  EventsPtr events_;
  std::string greeting_;
  FrameAssembler assembler_;

  std::mutex mutex_;  // Guards all below. Only the loop changes the first two, once it has begun.
  PrivateSocket socket_;
  Phase phase_;
  std::deque<Buffer> outgoing_;
  size_t outgoing_bytes_ = 0;
  bool awaits_room_ = false;
  bool closed_ = false;
  TimePoint deadline_;
};

}  // namespace headrace::rpc
