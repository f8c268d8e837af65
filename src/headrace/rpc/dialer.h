#pragma once

#include <memory>

#include "headrace/rpc/tcp.h"
#include "headrace/rpc/unary.h"

namespace headrace::rpc {

// Opens channels to servers that may be ours or another system's. Thread-safe.
class Dialer {
 public:
  // Borrows `loop`.
  Dialer(TcpLoop& loop, TcpLoop::Service service);
  // Its channels' streams close, and their later calls fail.
  ~Dialer();

  // The channel uses our streams if the server is ours, and gRPC otherwise. Without `with_token`,
  // the calls are forwarded for a stock client and have only its rights: see ServeForwardedCalls.
  // Callers share the channel to an address for as long as one holds it.
  ChannelPtr Open(const Address& address, bool with_token);

 private:
  struct State;
  class Route;

  const std::shared_ptr<State> state_;
};

}  // namespace headrace::rpc
