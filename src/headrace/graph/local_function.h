#pragma once

#include <memory>
#include <vector>

#include "headrace/graph/executable.h"

namespace headrace::graph {

// A library's function, to be run in this process with no session. Thread-safe.
class LocalFunction {
 public:
  // Fails if the function needs an unsupported op. Its nodes' devices are ignored.
  static StatusOr<LocalFunction> Make(const Library& library, const std::string& name,
                                      std::shared_ptr<DeviceContext> device_context);

  // Blocks, so it must not be called on the pool of its device. With no pool, the function
  // runs on the calling thread.
  StatusOr<std::vector<Value>> Call(std::vector<Value> args,
                                    const Cancellation& cancellation = {}) const;

 private:
  std::shared_ptr<const Function> function_;
  std::shared_ptr<const Executable> executable_;
};

}  // namespace headrace::graph
