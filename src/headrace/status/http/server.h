// A server's HTTP port: probes, metrics and the status page. It is read-only and needs no token.
#pragma once

#include <memory>

#include "headrace/base/status.h"
#include "headrace/cluster/address.h"
#include "headrace/rpc/credentials.h"
#include "headrace/status/report.h"

namespace headrace::status {

class HttpServer {
 public:
  // Serves on one thread of its own, which calls `report` a few times a second at most. Of the
  // credentials only TLS counts: with it, the port speaks HTTPS alone.
  static StatusOr<std::unique_ptr<HttpServer>> Start(const Address& address,
                                                     const rpc::Credentials& credentials,
                                                     Reporter report);
  // Closes the open connections. It waits only for a call of `report` that is under way.
  virtual ~HttpServer() = default;

  // With its port.
  virtual Address address() const = 0;
};

}  // namespace headrace::status
