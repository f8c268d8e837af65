// The data service's streams over TCP.
#pragma once

#include <cstdint>
#include <string>

#include "headrace/rpc/locate.h"
#include "headrace/rpc/tcp.h"
#include "headrace/service/packet.h"

namespace headrace::service {

// The settings for both the dialling and the listening end.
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

}  // namespace headrace::service
