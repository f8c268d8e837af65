// Where random ops get their generators.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "headrace/ops/kernel.h"
#include "headrace/ops/philox.h"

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

 private:
  friend class RandomStream;

  const uint64_t key_;
  RandomScope* const outer_;
  absl::InlinedVector<std::pair<uint64_t, uint64_t>, 4> runs_;  // How often each node has run.
};

// A stateful node's place in its stream. Thread-safe. Copies share the place.
class RandomStream {
 public:
  // Reads the attrs `seed` and `seed2`. Without either, the stream is unpredictable.
  explicit RandomStream(Setup& setup);

  // The generator for one run, which sets aside that many blocks. It obeys a RandomScope.
  Philox Take(uint64_t blocks) const;

 private:
  uint64_t key_;
  uint64_t stream_;
  uint64_t digest_;  // Of the seeds as they were given, and the node's name.
  std::shared_ptr<std::atomic<uint64_t>> taken_ = std::make_shared<std::atomic<uint64_t>>();
};

// The generator for a stateless op's two seeds. They are hashed, so close seeds give unrelated
// values.
StatusOr<Philox> GeneratorForSeed(const Tensor& seed);

}  // namespace headrace::ops
