// Shared memory, as the receiver of a local stream sees it.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "headrace/base/buffer.h"
#include "headrace/base/file_descriptor.h"

namespace headrace::service {

// A segment that the sender lends parts of, and fills anew once they are back. Thread-safe.
//
// When the process forks, each segment that has a part out becomes copy-on-write, as ordinary
// memory does, and the sender is told never to fill it again. Nothing is copied for that.
class BorrowedSegment : public std::enable_shared_from_this<BorrowedSegment> {
 public:
  using GiveBack = std::function<void(bool may_reuse)>;

  static StatusOr<std::shared_ptr<BorrowedSegment>> Map(const FileDescriptor& file);
  BorrowedSegment(const BorrowedSegment&) = delete;
  ~BorrowedSegment();

  // The part itself, or a copy if the process holds too many. `give_back` is called, on any thread
  // but in no forked child, once the part is out of use.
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
  // A private mapping of the same file, which is untouched until a fork moves it over the first.
  // It stands in for the descriptor, of which a process may have far fewer.
  void* spare_ = nullptr;
  int parts_out_ = 0;
  bool is_forked_ = false;
  bool is_inherited_ = false;
};

}  // namespace headrace::service
