// Shared memory, as the receiver of a local stream sees it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "headrace/base/buffer.h"
#include "headrace/base/file_descriptor.h"

namespace headrace::service {

// A segment of which the sender lends parts, and refills them once they are returned. Thread-safe.
//
// When this process forks, each segment with a borrowed part becomes copy-on-write, like ordinary
// memory, and the sender is told never to refill it. That copies nothing.
class BorrowedSegment : public std::enable_shared_from_this<BorrowedSegment> {
 public:
  using GiveBack = std::function<void(bool may_reuse)>;

  static StatusOr<std::shared_ptr<BorrowedSegment>> Map(const FileDescriptor& file);
  BorrowedSegment(const BorrowedSegment&) = delete;
  ~BorrowedSegment();

  // Returns the part itself, or a copy if the process holds too many. `give_back` is called when
  // the part is no longer used: on any thread, but never in a forked child.
  StatusOr<Buffer> Borrow(size_t offset, size_t size, GiveBack give_back);

 private:
  struct Registry;

  BorrowedSegment(char* data, size_t size) : data_(data), size_(size) {}

  void Release(const GiveBack& give_back);
  void MakePrivateLocked();
  void UnmapLocked();

  // The registry's mutex guards all but the size.
  char* data_;
  const size_t size_;
  // A private mapping of the same file, unused until a fork moves it over `data_`. It is made in
  // advance so that the descriptor, of which a process has far fewer, can be closed.
  void* spare_ = nullptr;
  int parts_out_ = 0;
  bool is_forked_ = false;
  bool is_inherited_ = false;
};

}  // namespace headrace::service
