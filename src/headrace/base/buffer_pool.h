#pragma once

#include <cstddef>
#include <memory>

#include "headrace/base/buffer.h"

namespace headrace {

// Reuses large blocks, because faulting in fresh pages costs more than filling them.
// It limits only the blocks that lie idle: allocation never waits for a buffer to come back.
class BufferPool final : public Allocator {
 public:
  // Smaller buffers come from the heap.
  static constexpr size_t kPooledBytesMin = 64 << 10;

  // Borrows `source`, which must outlive the pool.
  explicit BufferPool(Allocator& source = HeapAllocator(), size_t idle_bytes_max = 128 << 20);

  StatusOr<Buffer> Allocate(size_t size) override;

 private:
  class IdleBlocks;

  Allocator& source_;
  std::shared_ptr<IdleBlocks> idle_;
};

}  // namespace headrace
