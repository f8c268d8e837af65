// Socket helpers: looking up names, listening, and finding out where a connection comes from.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "headrace/base/file_descriptor.h"
#include "headrace/cluster/address.h"

namespace headrace::rpc {

// Each string holds the bytes of a sockaddr.
using SocketAddresses = std::deque<std::string>;

// Looks a name up as the system does, and blocks meanwhile. gRPC's own resolver knows nothing of
// nsswitch.conf, and waits seconds for a dead name server even if /etc/hosts has the name.
StatusOr<SocketAddresses> Resolve(const Address& address);

// Whether Resolve has nothing to look up.
bool IsNumeric(const Address& address);

// Resolves on a thread of its own. The system's lookup cannot be stopped, so nothing waits for it.
class Lookup {
 public:
  // `on_done` is called on that thread, and never once this object has gone.
  Lookup(Address address, std::function<void()> on_done);
  ~Lookup();

  // Cancelled until it is done.
  StatusOr<SocketAddresses> result() const;

 private:
  struct State {
    std::mutex mutex;  // Guards all below.
    std::function<void()> on_done;
    StatusOr<SocketAddresses> result = Error(StatusCode::kCancelled, "cancelled");
  };

  const std::shared_ptr<State> state_ = std::make_shared<State>();
};

struct Listener {
  static StatusOr<Listener> Open(Address address);

  FileDescriptor socket;  // It does not block, and its connections have TCP_NODELAY.
  Address address;        // With its port.
  bool is_loopback = false;
};

// Where others reach a server: `advertise`, with an empty host or a zero port filled in.
Address Advertised(Address advertise, const Address& listening);

// Equal for processes in one boot and network namespace, which share loopback and abstract sockets.
std::string NetworkNamespaceId();

// Names a connected TCP socket by its two addresses and ports. Both ends get the same name unless
// there is a relay between them. Empty if the peer is not on loopback.
std::string LoopbackEndpoints(int socket, bool is_caller);

// An accepted, unauthenticated connection that does not speak our protocol, on its way to gRPC.
struct PendingConnection {
  FileDescriptor socket;
  std::string tls_hello;  // All that has been read from it. Empty if it does not speak TLS.
};

// The address at the other end, without its port.
std::string HostOfSocket(int socket);

// Logs a refused caller. At most ten are logged a minute, so that nobody can fill the log.
void LogRefusal(int socket, const std::string& reason);

// A socket that forked children do not share. Otherwise they would keep its connection open after
// this process has died, and its peer would not know.
class PrivateSocket {
 public:
  PrivateSocket() = default;
  explicit PrivateSocket(FileDescriptor socket) { Exchange(std::move(socket)); }
  PrivateSocket(const PrivateSocket&) = delete;
  ~PrivateSocket() { Exchange(FileDescriptor()); }

  // Takes `socket`, and returns the previous one.
  FileDescriptor Exchange(FileDescriptor socket);
  const FileDescriptor& file() const { return socket_; }
  int get() const { return socket_.get(); }
  bool valid() const { return socket_.valid(); }

 private:
  FileDescriptor socket_;
};

}  // namespace headrace::rpc
