#pragma once

#include <memory>
#include <vector>

#include "headrace/graph/program.h"

namespace headrace::graph {

// A library's function, to be run in this process with no session. Thread-safe.
class LocalFunction {
 public:
  // Refuses one that needs an op that is not supported. Its nodes' devices are passed over.
  static StatusOr<LocalFunction> Make(const Library& library, const std::string& name,
                                      std::shared_ptr<Site> site);

  // Blocks, so it must not be called on the pool of the site's device. With no pool, the function
  // runs on the calling thread.
  StatusOr<std::vector<Value>> Call(std::vector<Value> args,
                                    const Cancellation& cancellation = {}) const;

 private:
  std::shared_ptr<const Function> function_;
  std::shared_ptr<const Program> program_;
};

}  // namespace headrace::graph
