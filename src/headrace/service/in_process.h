#pragma once

#include <functional>
#include <memory>

#include "headrace/pipeline/host.h"
#include "headrace/service/reader/network.h"
#include "headrace/service/worker/fork_server.h"

namespace headrace::service {

// A dispatcher and workers that live as long as this does, and listen on no port.
class InProcessNetwork : public Network {
 public:
  struct Options {
    int workers = 1;
    int threads = 1;  // Of each.
    // For jobs with host functions, at most one of these. With a launcher each worker gives such a
    // job a process. With a host, one worker leaves all its work to a TaskRunner.
    std::shared_ptr<Launcher> launcher;
    std::shared_ptr<Host> host;
  };

  static std::unique_ptr<InProcessNetwork> Start(Options options);

  // A function that runs the worker's next task on the calling thread, and says whether it had one.
  // It may outlive the network.
  virtual std::function<bool()> TaskRunner() = 0;
};

}  // namespace headrace::service
