#pragma once

#include <functional>
#include <memory>

#include "headrace/pipeline/host.h"
#include "headrace/service/reader/network.h"
#include "headrace/service/worker/fork_server.h"

namespace headrace::service {

// A dispatcher and workers in the caller's process. They listen on no port, and stop with this.
class InProcessNetwork : public Network {
 public:
  struct Options {
    int workers = 1;
    int threads = 1;  // For each worker.
    // A job with host (Python) functions needs one of these. With a launcher, each worker starts a
    // process for the job. With a host, the one worker queues its tasks for TaskRunner.
    std::shared_ptr<Launcher> launcher;
    std::shared_ptr<Host> host;
  };

  static std::unique_ptr<InProcessNetwork> Start(Options options);

  // Returns a function that runs the worker's next task on the calling thread, or returns false if
  // there is none. The function may outlive the network.
  virtual std::function<bool()> TaskRunner() = 0;
};

}  // namespace headrace::service
