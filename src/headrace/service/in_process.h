#pragma once

#include <memory>
#include <optional>

#include "headrace/io/cache_options.h"
#include "headrace/pipeline/host.h"
#include "headrace/service/defaults.h"
#include "headrace/service/peer_loader.h"
#include "headrace/service/reader/network.h"
#include "headrace/service/worker/fork_server.h"

namespace headrace::service {

struct InProcessOptions {
  int workers = 1;
  int threads = 1;  // For each worker.
  // A job with host (Python) functions needs one of these. With a launcher, each worker starts a
  // process for the job. With a host, the one worker queues its tasks for Network::TaskRunner.
  std::shared_ptr<Launcher> launcher;
  std::shared_ptr<Host> host;
  CacheOptions disk_cache;
  size_t memory_bytes = DefaultMemoryBytes();  // For all workers' batches that wait for their rank.
  std::optional<PeerLoader> offer;  // If set, the workers also serve this loader's peers.
};

// A dispatcher and workers in the caller's process. They stop with the result, and listen on no
// port before Network::OpenPeerPort.
std::unique_ptr<Network> InProcessNetwork(InProcessOptions options);

}  // namespace headrace::service
