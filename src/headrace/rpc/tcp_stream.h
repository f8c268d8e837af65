// One connection of a TcpLoop. Internal.
#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "headrace/base/clock.h"
#include "headrace/rpc/framing.h"
#include "headrace/rpc/handshake.h"
#include "headrace/rpc/socket.h"
#include "headrace/rpc/tcp.h"
#include "headrace/rpc/tls_session.h"

namespace headrace::rpc {

class TcpStream final : public Stream, public std::enable_shared_from_this<TcpStream> {
 public:
  // What a loop's streams have in common.
  struct LoopInfo {
    int poller = -1;
    std::string network_namespace;
  };
  // What a listening loop does with new connections. It lives as long as the loop uses its streams.
  struct Acceptor {
    TcpLoop::Service service;
    Accept accept;
    TcpLoop::Divert divert;
  };

  // A caller's end.
  TcpStream(LoopInfo loop, const std::string& host, const TcpLoop::Service& service,
            EventsPtr events);
  // A server's end.
  TcpStream(LoopInfo loop, FileDescriptor socket, const Acceptor& acceptor);

  void Send(Frame frame) override;
  void Close(const Status& reason) override;
  std::string host() override;

  // Adds the socket to the poller, with this object's address as its key. A caller's end tries each
  // of `peers` in turn, and fails if there is nothing to connect to.
  Status Begin(SocketAddresses peers);

  // The rest is for the loop's thread. After an error from either of the first two, it calls End.
  Status OnReady(uint32_t events);
  // Fails if the handshake or the close has taken too long.
  Status Check(TimePoint now);
  // Frees the socket, and tells the stream's events unless `reason` is OK.
  void End(const Status& reason);

 private:
  // A caller's end starts in kConnecting, and a server's in kDetecting.
  enum class Phase { kConnecting, kDetecting, kHandshake, kOpen, kRefused };

  Status ConnectLocked(int last_error);
  Status OnConnectedLocked();
  std::string LocalLink() const;
  void WatchLocked(int operation);
  void QueueLocked(Frame frame);
  void QueuePartLocked(Buffer part);
  size_t QueuedBytesLocked() const { return outgoing_bytes_ + (tls_ ? tls_->queued_bytes() : 0); }
  void EncryptLocked();
  void FlushLocked();
  void SendHandshakeLocked();
  // The stream sends nothing from now on.
  void ShutLocked();
  // Reads from the socket. Empty if nothing has come.
  StatusOr<std::string_view> Take(std::span<char> room, int flags);
  // Identifies a caller's protocol by its first bytes. Fails if it has diverted the socket.
  Status DetectProtocol();
  Status Divert();
  // Ends a stream that has not opened. A server's end stays open until the caller has read why.
  Status Refuse(const Status& reason);
  Status Receive();
  Status DecryptAndDeliver(std::string_view bytes);
  Status Deliver(std::string_view bytes);
  // Takes the handshake from the front of `bytes`. What is left is frames, or else TLS.
  Status ContinueHandshake(std::string_view& bytes);
  void AcceptStream(const std::string& method);

  const LoopInfo loop_;
  const TcpLoop::Service service_;

  // Only the loop's thread uses these.
  const Acceptor* acceptor_ = nullptr;
  SocketAddresses peers_;
  EventsPtr events_;
  std::string tls_hello_;
  std::unique_ptr<Handshake> handshake_;  // Set during kHandshake.
  FrameAssembler assembler_;

  std::mutex mutex_;  // Guards all below. After Begin, only the loop sets the first three.
  PrivateSocket socket_;
  Phase phase_;
  std::optional<TlsSession> tls_;
  std::vector<Frame> held_;      // Until the server has proved the token.
  std::deque<Buffer> outgoing_;  // As it goes to the socket.
  size_t outgoing_bytes_ = 0;
  bool awaits_room_ = false;
  bool closed_ = false;
  TimePoint deadline_;
};

}  // namespace headrace::rpc
