#include "headrace/base/buffer_pool.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

namespace headrace {
namespace {

// Rounds up by at most a quarter, so that similar sizes share blocks.
size_t BlockSize(size_t size) {
  const size_t step = std::bit_floor(size) / 4;
  return (size + step - 1) / step * step;
}

}  // namespace

class BufferPool::IdleBlocks {
 public:
  IdleBlocks(size_t bytes_max, std::function<bool(const Buffer&)> may_reuse)
      : bytes_max_(bytes_max), may_reuse_(std::move(may_reuse)) {}

  // Prefers the block used last, which is the likeliest to be in the CPU's cache.
  std::optional<Buffer> Take(size_t size) {
    std::lock_guard lock(mutex_);
    auto found = std::ranges::find(blocks_, size, &Buffer::size);
    if (found == blocks_.end()) return std::nullopt;
    Buffer block = std::move(*found);
    blocks_.erase(found);
    bytes_ -= size;
    return block;
  }

  void Put(Buffer block) {
    // A forked child may have inherited the lock while it was held.
    if (::getpid() != process_ || (may_reuse_ && !may_reuse_(block))) return;
    std::vector<Buffer> surplus;  // Freed after the lock is released.
    std::lock_guard lock(mutex_);
    bytes_ += block.size();
    blocks_.push_front(std::move(block));
    // Two blocks are always kept, so that blocks larger than the limit are reused too.
    while (bytes_ > bytes_max_ && blocks_.size() > 2) {
      bytes_ -= blocks_.back().size();
      surplus.push_back(std::move(blocks_.back()));
      blocks_.pop_back();
    }
  }

 private:
  const size_t bytes_max_;
  const std::function<bool(const Buffer&)> may_reuse_;
  const pid_t process_ = ::getpid();
  std::mutex mutex_;
  std::deque<Buffer> blocks_;  // Guarded by mutex_. Newest first.
  size_t bytes_ = 0;           // Guarded by mutex_.
};

BufferPool::BufferPool(Allocator& source, size_t idle_bytes_max,
                       std::function<bool(const Buffer&)> may_reuse)
    : source_(source), idle_(std::make_shared<IdleBlocks>(idle_bytes_max, std::move(may_reuse))) {}

StatusOr<Buffer> BufferPool::Allocate(size_t size) {
  if (size < kPooledBytesMin || size > PTRDIFF_MAX / 4) return HeapAllocator().Allocate(size);
  std::optional<Buffer> block = idle_->Take(BlockSize(size));
  if (!block) {
    HR_ASSIGN_OR_RETURN(block, source_.Allocate(BlockSize(size)));
  }
  char* data = block->data();
  auto give_back = [block = *std::move(block), idle = std::weak_ptr(idle_)](void*) mutable {
    if (auto blocks = idle.lock()) blocks->Put(std::move(block));
  };
  return Buffer(std::shared_ptr<void>(data, std::move(give_back)), data, size);
}

}  // namespace headrace
