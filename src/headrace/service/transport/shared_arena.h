// Shared memory, as the sender of a local stream sees it.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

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
    FileDescriptor file;  // Valid the first time that a segment is lent from.
  };

  // `on_retired` hears, on any thread, of each segment that the peer should unmap.
  explicit SharedArena(std::function<void(uint64_t segment)> on_retired);

  // Falls back to the heap, so that a lack of shared memory fails the stream and not the pipeline.
  // It does so too while segments that have not been lent hold a quarter of `ulimit -n`.
  StatusOr<Buffer> Allocate(size_t size) override;

  // Copies `part`, of at least BufferPool::kPooledBytesMin, into a segment unless it lies in one.
  StatusOr<Loan> Lend(Buffer part);
  // Unless `may_reuse`, the peer still reads the segment, which is retired when it falls idle.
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
