#pragma once

#include <array>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "headrace/pipeline/column_block.h"

namespace headrace {

// Keeps numbered blocks up to a number of bytes, and drops the oldest first. Thread-safe.
class BlockCache {
 public:
  using BlockPtr = std::shared_ptr<const ColumnBlock>;
  struct Loaded {
    BlockPtr block;
    size_t bytes = 0;
  };

  // The newest few are kept whatever their size, since threads read neighbouring blocks at once.
  static constexpr size_t kBlocksMin = 3;

  BlockCache(size_t blocks, size_t bytes_max) : bytes_max_(bytes_max), kept_(blocks) {}

  // For each number, the block or null.
  std::vector<BlockPtr> Find(std::span<const size_t> numbers) const;
  // While one thread loads a block, others that want it wait.
  StatusOr<BlockPtr> FindOrLoad(size_t number, absl::FunctionRef<StatusOr<Loaded>()> load);

 private:
  struct Entry {
    size_t number;
    size_t bytes;
  };

  const size_t bytes_max_;
  std::array<std::mutex, 61> loading_;  // By the remainder of a block's number.
  mutable std::mutex mutex_;            // Guards all below.
  std::vector<BlockPtr> kept_;
  std::deque<Entry> by_age_;
  size_t bytes_ = 0;
};

}  // namespace headrace
