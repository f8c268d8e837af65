// The options and the state that a gateway shares with its catalog and its iterations.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "headrace/journal/journal.h"
#include "headrace/service/defaults.h"
#include "headrace/service/dispatcher/worker_pool.h"

namespace headrace::compat::tf_data {

inline constexpr uint32_t kDefaultTasksPerWorker = 4;

struct GatewayOptions {
  Duration worker_timeout = service::kDefaultWorkerTimeout;
  Duration job_timeout = service::kDefaultJobTimeout;
  v1::DeploymentMode mode = v1::HYBRID;
  uint32_t tasks_per_worker = kDefaultTasksPerWorker;
  uint32_t lanes = 0;  // Zero: chosen from the pool's size when an iteration starts.
  bool journals = false;
};

// What the gateway asks its service to do.
struct Changes {
  Records journal;
  std::vector<std::pair<service::WorkerId, service::Packet>> send;  // Once `journal` is durable.
  std::vector<std::string> log;
};

struct GatewayContext {
  // The first of `count` consecutive new ids. All kinds of ids come from this one counter.
  int64_t NewId(uint32_t count = 1) { return std::exchange(last_id, last_id + count) + 1; }

  GatewayOptions options;
  service::WorkerPool& pool;
  int64_t last_id = 0;
  std::set<service::WorkerId> present;  // The workers that have reported on their current link.
  std::set<service::WorkerId> leaving;
  uint64_t repeated = 0;  // Elements repeated by all iterations since the dispatcher started.
  Changes changes;
};

}  // namespace headrace::compat::tf_data
