// Shared memory, as the sender of a local stream sees it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "headrace/base/buffer_pool.h"
#include "headrace/base/file_descriptor.h"

namespace headrace::service {

// The segments that one stream sends from. They are anonymous files, so the kernel frees them when
// both processes are gone. A lent buffer is not reused until the peer returns it. Thread-safe.
class SharedArena final : public Allocator {
 public:
  struct Loan {
    uint64_t id = 0;
    uint64_t segment = 0;
    uint64_t offset = 0;
    FileDescriptor file;  // Valid only in a segment's first loan.
  };

  // `on_retired` is called, on any thread, for each segment that the peer should unmap.
  explicit SharedArena(std::function<void(uint64_t segment)> on_retired);

  // Falls back to the heap if shared memory is short, so that the stream fails and not the
  // pipeline. It also does so while segments that were never lent hold a quarter of `ulimit -n`.
  StatusOr<Buffer> Allocate(size_t size) override;

  // Lends `part`, of at least BufferPool::kPooledBytesMin. Copies it unless it is in a segment.
  StatusOr<Loan> Lend(Buffer part);
  // Without `may_reuse`, the peer still reads the segment, so it is retired instead of refilled.
  void Return(uint64_t loan, bool may_reuse);

 private:
  class Segments;

  const size_t files_max_;
  std::shared_ptr<Segments> segments_;
  BufferPool buffers_;
  std::mutex mutex_;
  // Guarded by mutex_. These stay when the stream closes, because the peer's user may hold them.
  std::map<uint64_t, Buffer> loans_;
  uint64_t last_loan_ = 0;  // Guarded by mutex_.
};

}  // namespace headrace::service
