#include "headrace/service/transport/shared_arena.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>

#include "headrace/base/host_limits.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace headrace::service {
namespace {

// A large part would leave the CPU's cache before the peer reads it. Non-temporal stores avoid
// loading the target first, which takes half of the time. glibc may use them only from 192 MiB.
void CopyForPeer(std::string_view from, const Buffer& to) {
  size_t done = 0;
#ifdef __SSE2__
  constexpr size_t kUncachedBytesMin = size_t{4} << 20;
  static_assert(Buffer::kAlignment % sizeof(__m128i) == 0);
  if (from.size() >= kUncachedBytesMin) {
    for (; from.size() - done >= sizeof(__m128i); done += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to.data() + done),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from.data() + done)));
    }
    _mm_sfence();
  }
#endif
  CopyBytes(from.substr(done), to.data() + done);
}

// Reading the available memory takes longer than making a small segment, so it is done every 8 MiB.
Status CheckRoom(size_t size) {
  constexpr size_t kUncheckedBytesMax = 8 << 20;
  static std::atomic<size_t> unchecked_bytes = 0;
  if (unchecked_bytes.fetch_add(size) + size < kUncheckedBytesMax) return {};
  if (const uint64_t available = AvailableMemoryBytes(); size + kUncheckedBytesMax > available) {
    return Error(StatusCode::kResourceExhausted, "reserving ", size,
                 " bytes of shared memory: this host and its cgroups have ", available, " left");
  }
  unchecked_bytes = 0;
  return {};
}

// Reserving the pages turns a shortage into an error here, instead of SIGBUS on first use. But the
// kernel would reserve until the host has no memory left, and counts it for no process. So this
// checks the available memory before each step, since other processes may be reserving too.
Status Reserve(const FileDescriptor& file, size_t size) {
  constexpr size_t kStepBytes = 64 << 20;
  for (size_t done = 0; done < size; done += kStepBytes) {
    HR_RETURN_IF_ERROR(CheckRoom(size - done));
    int error = EINTR;
    while (error == EINTR) {
      error = ::posix_fallocate(file.get(), static_cast<off_t>(done),
                                static_cast<off_t>(std::min(kStepBytes, size - done)));
    }
    if (error != 0) return SystemError(error, "reserving shared memory");
  }
  return {};
}

// The descriptors that the segments of all streams hold.
std::atomic<size_t> open_files = 0;

}  // namespace

class SharedArena::Segments final : public Allocator,
                                    public std::enable_shared_from_this<Segments> {
 public:
  explicit Segments(std::function<void(uint64_t)> on_retired)
      : on_retired_(std::move(on_retired)) {}

  StatusOr<Buffer> Allocate(size_t size) override {
    FileDescriptor file(::memfd_create("headrace", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!file.valid()) return SystemError(errno, "creating shared memory");
    HR_RETURN_IF_ERROR(Reserve(file, size));
    ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
    void* mapping =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file.get(), 0);
    if (mapping == MAP_FAILED) return SystemError(errno, "mapping shared memory");

    auto* data = static_cast<char*>(mapping);
    ++open_files;
    std::lock_guard lock(mutex_);
    by_start_[data] = {.id = ++last_id_, .size = size, .file = std::move(file)};
    auto retire = [self = shared_from_this()](char* start) { self->Retire(start); };
    return Buffer(std::shared_ptr<void>(data, std::move(retire)), data, size);
  }

  std::optional<Loan> Locate(const char* data) {
    std::lock_guard lock(mutex_);
    auto found = by_start_.upper_bound(data);
    if (found == by_start_.begin()) return std::nullopt;
    auto& [start, segment] = *--found;
    const auto offset = static_cast<size_t>(data - start);
    if (offset >= segment.size) return std::nullopt;
    if (segment.file.valid()) --open_files;
    return Loan{.segment = segment.id, .offset = offset, .file = std::move(segment.file)};
  }

  // `data` lies in a segment that is in use.
  void ForbidReuse(const char* data) {
    std::lock_guard lock(mutex_);
    std::prev(by_start_.upper_bound(data))->second.may_reuse = false;
  }

  bool MayReuse(const Buffer& block) {
    std::lock_guard lock(mutex_);
    return by_start_.at(block.data()).may_reuse;
  }

 private:
  struct Segment {
    uint64_t id = 0;
    size_t size = 0;
    FileDescriptor file;  // Until the peer has it.
    bool may_reuse = true;
  };

  void Retire(char* start) {
    std::unique_lock lock(mutex_);
    const auto node = by_start_.extract(start);
    lock.unlock();
    ::munmap(start, node.mapped().size);
    if (node.mapped().file.valid()) {
      --open_files;
    } else {
      on_retired_(node.mapped().id);
    }
  }

  const std::function<void(uint64_t)> on_retired_;
  std::mutex mutex_;
  std::map<const char*, Segment> by_start_;  // Guarded by mutex_.
  uint64_t last_id_ = 0;                     // Guarded by mutex_.
};

SharedArena::SharedArena(std::function<void(uint64_t)> on_retired)
    : files_max_(OpenFileLimit() / 4),
      segments_(std::make_shared<Segments>(std::move(on_retired))),
      buffers_(*segments_, BufferPool::kIdleBytesMax,
               std::bind_front(&Segments::MayReuse, segments_)) {}

StatusOr<Buffer> SharedArena::Allocate(size_t size) {
  if (size < BufferPool::kPooledBytesMin || open_files >= files_max_) {
    return HeapAllocator().Allocate(size);
  }
  StatusOr<Buffer> shared = buffers_.Allocate(size);
  return shared.ok() ? shared : HeapAllocator().Allocate(size);
}

StatusOr<SharedArena::Loan> SharedArena::Lend(Buffer part) {
  std::optional<Loan> loan = segments_->Locate(part.data());
  if (!loan) {
    HR_ASSIGN_OR_RETURN(Buffer copy, buffers_.Allocate(part.size()));
    CopyForPeer(part.view(), copy);
    part = std::move(copy);
    loan = segments_->Locate(part.data());
  }
  std::lock_guard lock(mutex_);
  loan->id = ++last_loan_;
  loans_[loan->id] = std::move(part);
  return *std::move(loan);
}

void SharedArena::Return(uint64_t loan, bool may_reuse) {
  std::unique_lock lock(mutex_);
  const auto returned = loans_.extract(loan);
  lock.unlock();
  if (returned && !may_reuse) segments_->ForbidReuse(returned.mapped().data());
}

}  // namespace headrace::service
