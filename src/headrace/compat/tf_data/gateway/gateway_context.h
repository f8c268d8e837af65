// What all of a gateway's iterations work with.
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
  uint32_t lanes = 0;  // Zero: by the pool at an iteration's start.
  bool journals = false;
};

// What the gateway wants done.
struct Changes {
  Records journal;
  std::vector<std::pair<service::WorkerId, service::Packet>> send;  // Once `journal` is durable.
  std::vector<std::string> log;
};

struct GatewayContext {
  // The first of `count` in a row. One series numbers everything.
  int64_t NewId(uint32_t count = 1) { return std::exchange(last_id, last_id + count) + 1; }

  GatewayOptions options;
  service::WorkerPool& pool;
  int64_t last_id = 0;
  std::set<service::WorkerId> present;  // Those that have reported on their present link.
  std::set<service::WorkerId> leaving;
  uint64_t repeated = 0;  // By all iterations, since the start.
  Changes changes;
};

}  // namespace headrace::compat::tf_data
