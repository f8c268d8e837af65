// Makes random ops repeatable for one call.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/container/inlined_vector.h"

namespace headrace::ops {

// While one lives, each stateful random op that runs on its thread draws from the scope's key, the
// op's seeds, its node's name, and how often it has run in the scope. So a call that is made again
// under the same key gives the same results, in any process. The op's own stream does not move.
// Scopes nest, and the innermost counts. Keep one on the stack.
class RandomScope {
 public:
  explicit RandomScope(uint64_t key);
  RandomScope(const RandomScope&) = delete;
  RandomScope& operator=(const RandomScope&) = delete;
  ~RandomScope();

  // For kernels: the key of this run of the node with that digest. None outside a scope.
  static std::optional<uint64_t> NextKey(uint64_t node);

 private:
  const uint64_t key_;
  RandomScope* const outer_;
  absl::InlinedVector<std::pair<uint64_t, uint64_t>, 4> runs_;  // Nodes, and their counts.
};

}  // namespace headrace::ops
