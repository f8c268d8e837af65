#pragma once

#include <array>
#include <string>
#include <vector>

#include "headrace/base/status.h"

namespace headrace::rpc {

// The address alone, of a peer as gRPC gives it, such as "ipv4:10.0.0.1:5000".
std::string HostOfPeer(const std::string& peer);

// The networks whose callers need no token, for protocols that cannot carry one.
class Trust {
 public:
  // Each is like 10.0.0.0/8 or fd00::/8, or is a single address.
  static StatusOr<Trust> Parse(const std::vector<std::string>& networks);

  bool empty() const { return networks_.empty(); }
  // `host` is an IP address without a port.
  bool Contains(const std::string& host) const;
  // Fails for a host that is not trusted, with the flag that would admit it.
  Status Admit(const std::string& host) const;

 private:
  struct Network {
    std::array<uint8_t, 16> address;  // IPv4 is mapped into IPv6.
    uint32_t bits = 0;
  };

  std::vector<Network> networks_;
};

}  // namespace headrace::rpc
