#include "headrace/service/transport/borrowed_segment.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <mutex>
#include <set>

namespace headrace::service {
namespace {

// The kernel limits a process's mappings, so a user who keeps more batches than this gets copies.
constexpr int kPartsOutMax = 2048;
constexpr int kSparesMax = 16384;

}  // namespace

struct BorrowedSegment::Registry {
  static void BeforeFork() {
    mutex.lock();
    for (BorrowedSegment* segment : Segments()) {
      if (segment->parts_out_ > 0) segment->MakePrivateLocked();
    }
  }

  static void InChild() {
    for (BorrowedSegment* segment : Segments()) {
      segment->is_inherited_ = true;
      if (segment->parts_out_ == 0) segment->UnmapLocked();
    }
    mutex.unlock();
  }

  static std::set<BorrowedSegment*>& Segments() {
    static auto* const segments = new std::set<BorrowedSegment*>();
    return *segments;
  }

  static inline std::mutex mutex;  // Guards the segments and these counts.
  static inline int parts_out = 0;
  static inline int spares = 0;
  static inline const int kForkHandlers =
      ::pthread_atfork(BeforeFork, [] { mutex.unlock(); }, InChild);
};

StatusOr<std::shared_ptr<BorrowedSegment>> BorrowedSegment::Map(const FileDescriptor& file) {
  if (Registry::kForkHandlers != 0) return SystemError(Registry::kForkHandlers, "pthread_atfork");
  // The kernel drops a descriptor that the receiver has no room for.
  if (!file.valid()) return SystemError(EMFILE, "receiving shared memory");
  struct stat facts{};
  if (::fstat(file.get(), &facts) != 0) return SystemError(errno, "receiving shared memory");
  // If the file could shrink, reading the mapping could kill this process.
  const int seals = ::fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) return InvalidArgument("unsealed shared memory");
  const auto size = static_cast<size_t>(facts.st_size);
  void* data =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file.get(), 0);
  if (data == MAP_FAILED) return SystemError(errno, "mapping shared memory");
  std::shared_ptr<BorrowedSegment> segment(new BorrowedSegment(static_cast<char*>(data), size));

  std::lock_guard lock(Registry::mutex);
  Registry::Segments().insert(segment.get());
  if (Registry::spares == kSparesMax) return segment;
  void* spare = ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, file.get(), 0);
  if (spare == MAP_FAILED) return segment;
  segment->spare_ = spare;
  ++Registry::spares;
  return segment;
}

BorrowedSegment::~BorrowedSegment() {
  std::lock_guard lock(Registry::mutex);
  Registry::Segments().erase(this);
  UnmapLocked();
}

StatusOr<Buffer> BorrowedSegment::Borrow(size_t offset, size_t size, GiveBack give_back) {
  if (offset > size_ || size > size_ - offset) {
    return InvalidArgument("a part lies outside its shared memory");
  }
  std::unique_lock lock(Registry::mutex);
  char* data = data_ + offset;
  ++parts_out_;
  const bool is_copied = ++Registry::parts_out > kPartsOutMax || !spare_;
  lock.unlock();
  auto release = [self = shared_from_this(), give_back = std::move(give_back)](void*) {
    self->Release(give_back);
  };
  Buffer part(std::shared_ptr<void>(data, std::move(release)), data, size);
  if (!is_copied) return part;
  HR_ASSIGN_OR_RETURN(Buffer copy, HeapAllocator().Allocate(size));
  CopyBytes(part.view(), copy.data());
  return copy;
}

void BorrowedSegment::Release(const GiveBack& give_back) {
  std::unique_lock lock(Registry::mutex);
  --Registry::parts_out;
  --parts_out_;
  if (is_inherited_) {
    if (parts_out_ == 0) UnmapLocked();
    return;
  }
  const bool may_reuse = !is_forked_;
  lock.unlock();
  give_back(may_reuse);
}

// Other threads may use the memory meanwhile, as both mappings show the same pages.
void BorrowedSegment::MakePrivateLocked() {
  is_forked_ = true;
  if (!spare_ || ::mprotect(spare_, size_, PROT_READ | PROT_WRITE) != 0 ||
      ::mremap(spare_, size_, size_, MREMAP_MAYMOVE | MREMAP_FIXED, data_) == MAP_FAILED) {
    return;
  }
  spare_ = nullptr;
  --Registry::spares;
}

void BorrowedSegment::UnmapLocked() {
  if (data_) ::munmap(std::exchange(data_, nullptr), size_);
  if (!spare_) return;
  ::munmap(std::exchange(spare_, nullptr), size_);
  --Registry::spares;
}

}  // namespace headrace::service
