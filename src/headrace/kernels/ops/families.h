// The families of ops, each of which has a file. A new one is added to both lists.
#pragma once

#include <span>
#include <vector>

#include "headrace/kernels/ops/op.h"

namespace headrace::ops {

std::span<const OpSpec> FlowOps();

struct Family {
  const char* name;  // As the docs show it.
  std::span<const OpSpec> ops;
};

inline std::vector<Family> Families() {
  return {
      {"Control flow", FlowOps()},
  };
}

}  // namespace headrace::ops
