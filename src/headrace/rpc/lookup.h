// Looking up names as the system does. gRPC's own resolver knows nothing of nsswitch.conf, and
// waits seconds for a dead name server even if /etc/hosts has the name.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "headrace/cluster/address.h"

namespace headrace::rpc {

// Each string holds the bytes of a sockaddr.
using SocketAddresses = std::deque<std::string>;

// It blocks while a name is looked up.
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

}  // namespace headrace::rpc
