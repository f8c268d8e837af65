#include "headrace/pipeline/block_cache.h"

namespace headrace {

std::vector<BlockCache::BlockPtr> BlockCache::Find(std::span<const size_t> numbers) const {
  std::vector<BlockPtr> found;
  found.reserve(numbers.size());
  const std::lock_guard lock(mutex_);
  for (const size_t number : numbers) found.push_back(kept_[number]);
  return found;
}

StatusOr<BlockCache::BlockPtr> BlockCache::FindOrLoad(size_t number,
                                                      absl::FunctionRef<StatusOr<Loaded>()> load) {
  std::vector<BlockPtr> dropped;  // Freed after the locks are released, as that may call the host.
  const std::lock_guard loading(loading_[number % loading_.size()]);
  if (BlockPtr kept = Find({&number, 1})[0]) return kept;
  HR_ASSIGN_OR_RETURN(const Loaded loaded, load());
  const std::lock_guard lock(mutex_);
  kept_[number] = loaded.block;
  by_age_.push_back({number, loaded.bytes});
  bytes_ += loaded.bytes;
  for (; bytes_ > bytes_max_ && by_age_.size() > kBlocksMin; by_age_.pop_front()) {
    dropped.push_back(std::move(kept_[by_age_.front().number]));
    bytes_ -= by_age_.front().bytes;
  }
  return loaded.block;
}

}  // namespace headrace
