// The ranks of a job without a service use each other's workers. They are each other's peers.
#pragma once

#include <cstdint>
#include <string>

#include "headrace/service/packet.h"

namespace headrace::service {

// See PeerRouter::timeout.
inline constexpr Duration kPeerTimeoutMin = std::chrono::seconds(3);

// A loader that offers its workers to its peers.
struct PeerLoader {
  WorkerId Worker(uint32_t index) const { return WorkerId{id + index}; }

  uint64_t id = 0;       // Random, and not zero. Its workers' ids count up from it.
  uint32_t process = 0;  // The launcher's rank of its process.
  uint32_t workers = 1;
  uint32_t threads = 1;  // For each worker.
  std::string token;     // What its workers and their callers prove.
  std::string key;       // Its JobSpec::PeerKey.
  std::string address;   // HOST:PORT, or empty if it is on this host.
};

// The name of the socket at which a worker serves the peers on its host.
inline std::string PeerSocketName(WorkerId worker) {
  return absl::StrCat("headrace-peer-", absl::Hex(static_cast<uint64_t>(worker)));
}

}  // namespace headrace::service
