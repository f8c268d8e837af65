// A function of the graph that gives tensors.
#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "headrace/graph/local_function.h"

namespace headrace::compat::importer {

using Values = std::vector<ops::Value>;

// Thread-safe.
class TensorFunction {
 public:
  TensorFunction(std::string name, graph::LocalFunction function)
      : name_(std::move(name)), function_(std::move(function)) {}

  const std::string& name() const { return name_; }

  // Runs on the calling thread. Its random ops draw from `key`.
  StatusOr<Values> Call(Values args, uint64_t key, const std::stop_token& stop) const;

 private:
  std::string name_;
  graph::LocalFunction function_;
};

}  // namespace headrace::compat::importer
