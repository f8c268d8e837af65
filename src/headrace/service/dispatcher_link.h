#pragma once

#include <cstdint>
#include <string>

#include "headrace/rpc/locate.h"
#include "headrace/rpc/retry.h"
#include "headrace/rpc/tcp.h"
#include "headrace/service/defaults.h"
#include "headrace/service/event_loop.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// The settings of the data service's TCP streams, for both the dialling and the listening end.
inline rpc::TcpLoop::Service TcpService(const rpc::Credentials& credentials, std::string method) {
  return {.credentials = credentials,
          .method = std::move(method),
          .queue_bytes_max = SIZE_MAX,  // Readers' budgets bound what is queued.
          .probes_peer = true,
          .retries_foreign = true};
}

// Borrows `loop`.
inline rpc::Dial DialDispatcher(rpc::TcpLoop& loop, const Locator& dispatcher,
                                const rpc::Credentials& credentials) {
  return rpc::DialLocated(dispatcher, [&loop, service = TcpService(credentials, kDispatcherMethod)](
                                          const Address& address, rpc::EventsPtr events) {
    return loop.Dial(address, service, std::move(events));
  });
}

inline constexpr int kHeartbeatsPerTimeout = 4;

inline Status Silence(Duration timeout) {
  return Unavailable("it was silent for ", Seconds(timeout), " s");
}

// A worker's or a reader's link to the dispatcher. Dials until the dispatcher answers, sends
// heartbeats, and dials again when the link closes or falls silent. Used on the event loop.
class DispatcherLink {
 public:
  // Borrows `loop`.
  DispatcherLink(rpc::Dial dial, EventLoop& loop, uint64_t seed)
      : dial_(std::move(dial)), loop_(loop), backoff_(seed) {}

  LinkId id() const { return id_; }
  bool welcomed() const { return welcomed_; }
  // How long any peer in this cluster may be silent.
  Duration timeout() const { return timeout_; }

  void OnPacket(const v1::Header& header);
  void OnClosed();
  // Call it at each tick. Sends a heartbeat, or dials and sends `hello`, if either is due. If the
  // dispatcher has fallen silent, it closes the link and fails; the caller must then call OnClosed.
  Status Poll(const v1::Header& hello);

 private:
  rpc::Dial dial_;
  EventLoop& loop_;
  rpc::Backoff backoff_;
  LinkId id_ = LinkId::kNone;
  bool welcomed_ = false;
  Duration timeout_ = kDefaultWorkerTimeout;
  TimePoint last_heard_;
  TimePoint next_heartbeat_;
};

}  // namespace headrace::service
