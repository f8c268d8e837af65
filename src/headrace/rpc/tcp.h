// Streams over TCP, which carry all of our own protocols between hosts.
//
// A connection starts with the handshake of handshake.h. Frames follow, as in framing.h, until a
// close frame. With certificates, all of that is inside TLS whose ALPN protocol is "headrace/1".
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "headrace/cluster/address.h"
#include "headrace/rpc/credentials.h"
#include "headrace/rpc/socket.h"
#include "headrace/rpc/stream.h"

namespace headrace::rpc {

// One thread that serves any number of streams, and calls their events. Thread-safe.
class TcpLoop {
 public:
  struct Service {
    Credentials credentials;
    std::string method;
    size_t frame_bytes_max = kFrameBytesMax;
    // A peer that asks for more than this without reading it is cut off.
    size_t queue_bytes_max = size_t{2} << 30;
    Allocator* allocator = &HeapAllocator();  // For what is received. It must outlive the loop.
    // Ends a stream whose peer's host has been silent for half a minute.
    bool probes_peer = false;
    // If a server closes the connection before it sends anything, report NotHeadrace.
    bool may_be_foreign = false;
    // Report NotHeadrace as Unavailable, since the right server may yet get the port.
    bool retries_foreign = false;
    // What a server offers beside `method`. Entries that are empty do not count.
    std::map<std::string, Accept> other_methods;
  };
  // Takes a connection that speaks some other protocol.
  using Divert = std::function<void(PendingConnection)>;

  static StatusOr<std::unique_ptr<TcpLoop>> Make();
  // Closes all streams, without calling their events. Not to be called from those.
  virtual ~TcpLoop() = default;

  // Makes one attempt.
  virtual StreamPtr Dial(const Address& address, const Service& service, EventsPtr events) = 0;
  // Called once at most. Returns the address with its port. Only callers that have proved the
  // token reach `accept`. It and `divert` may be empty.
  virtual StatusOr<Address> Listen(Address address, Service service, Accept accept,
                                   Divert divert) = 0;
};

}  // namespace headrace::rpc
