#include "headrace/service/constants/shared_constant.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <cerrno>
#include <map>

#include "absl/strings/escaping.h"
#include "headrace/base/host_limits.h"
#include "headrace/base/random.h"
#include "headrace/service/constants/layout.h"

namespace headrace::service {
namespace {

constexpr Duration kStandstillMax = std::chrono::seconds(5);
constexpr Duration kPollInterval = std::chrono::milliseconds(10);
constexpr timeval kAnswerTimeout = {.tv_usec = 250'000};
constexpr timeval kNamedTimeout = {.tv_sec = 60};
constexpr size_t kWriteBytesMax = 16 << 20;
constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE;

// This process's constants, by digest. A forked child starts with none.
struct Registry {
  static Registry*& Get() {
    static auto* registry = new Registry;
    return registry;
  }

  std::mutex mutex;
  std::map<std::string, std::weak_ptr<SharedConstant>> constants;
};

[[maybe_unused]] const int kForkHandler =
    ::pthread_atfork(nullptr, nullptr, [] { Registry::Get() = new Registry; });

std::string NameOf(const std::string& digest) {
  return absl::StrCat("headrace-", ::geteuid(), "-", absl::BytesToHexString(digest));
}

bool IsOwnUser(const FileDescriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

struct Answer {
  uint64_t filled = 0;
  FileDescriptor file;  // Valid only if the constant is complete.
};

// Asks the holder of `name`. A timeout counts as 0 bytes filled. None if this user has no holder.
std::optional<Answer> Ask(const std::string& name, const timeval& timeout) {
  const StatusOr<FileDescriptor> socket = ConnectLocal(name);
  if (!socket.ok() || !IsOwnUser(*socket)) return std::nullopt;
  ::setsockopt(socket->get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  Answer answer;
  if (!ReceiveAll(*socket, &answer.filled, sizeof answer.filled, answer.file)) return Answer();
  return answer;
}

bool IsWhole(const FileDescriptor& file, uint64_t size) {
  struct stat facts{};
  const int seals = ::fcntl(file.get(), F_GET_SEALS);
  return seals >= 0 && (seals & kSeals) == kSeals && ::fstat(file.get(), &facts) == 0 &&
         std::cmp_equal(facts.st_size, size);
}

}  // namespace

StatusOr<SharedConstant::Ptr> SharedConstant::From(const Element& value) {
  HR_ASSIGN_OR_RETURN(const std::vector<Buffer> buffers, LayOut(value));
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  XXH3_128bits_reset(state.get());
  uint64_t size = 0;
  for (const Buffer& buffer : buffers) {
    XXH3_128bits_update(state.get(), buffer.data(), buffer.size());
    size += buffer.size();
  }
  const XXH128_hash_t digest = XXH3_128bits_digest(state.get());
  ConstantSearch search({reinterpret_cast<const char*>(&digest), sizeof digest}, size);
  while (true) {
    HR_ASSIGN_OR_RETURN(Ptr constant, search.Poll(Clock::now()));
    if (!constant) {
      std::this_thread::sleep_for(kPollInterval);
      continue;
    }
    if (constant->is_whole()) return constant;
    for (const Buffer& buffer : buffers) HR_RETURN_IF_ERROR(constant->Append(buffer.view()));
    return constant;
  }
}

StatusOr<Element> SharedConstant::ReadNamed(const std::string& name) {
  const std::optional<Answer> answer = Ask(name, kNamedTimeout);
  if (!answer || !IsWhole(answer->file, answer->filled)) {
    return Error(StatusCode::kFailedPrecondition, "the worker did not hand over the job's data");
  }
  HR_ASSIGN_OR_RETURN(const Buffer bytes, MapPrivately(answer->file.get(), 0, answer->filled));
  return ReadLayout(bytes);
}

Status SharedConstant::Append(std::string_view bytes) {
  if (bytes.size() > size_ - filled_) return InvalidArgument("a job's constant is too long");
  while (!bytes.empty()) {
    const ssize_t count =
        ::write(file_.get(), bytes.data(), std::min(bytes.size(), kWriteBytesMax));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return SystemError(errno, "copying a job's data to shared memory");
    bytes.remove_prefix(count);
    if (filled_ + count == size_) {
      if (::fcntl(file_.get(), F_ADD_SEALS, kSeals) != 0) return SystemError(errno, "sealing");
      HR_ASSIGN_OR_RETURN(bytes_, MapPrivately(file_.get(), 0, size_));
    }
    filled_ += count;
  }
  return {};
}

StatusOr<Element> SharedConstant::Value() {
  std::lock_guard lock(mutex_);
  if (!value_) {
    HR_ASSIGN_OR_RETURN(value_, ReadLayout(bytes_));
  }
  return *value_;
}

StatusOr<SharedConstant::Ptr> ConstantSearch::Poll(TimePoint now) {
  Registry& registry = *Registry::Get();
  std::lock_guard lock(registry.mutex);
  std::erase_if(registry.constants, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<SharedConstant>& entry = registry.constants[digest_];
  if (SharedConstant::Ptr known = entry.lock(); known && known->size() == size_) {
    if (known->is_whole()) return known;
    if (IsWorthWaiting(known->filled(), now)) return nullptr;
  }
  StatusOr<FileDescriptor> socket = ListenLocal(NameOf(digest_));
  std::optional<Answer> answer;
  if (!socket.ok()) {
    answer = Ask(NameOf(digest_), kAnswerTimeout);
    // With no answer, the name's holder is just starting or exiting, or belongs to another user.
    const uint64_t filled = answer ? answer->filled : 0;
    if (!answer || !IsWhole(answer->file, size_)) {
      if (IsWorthWaiting(filled, now)) return nullptr;
      answer.reset();
    }
  }
  HR_ASSIGN_OR_RETURN(SharedConstant::Ptr constant,
                      Make(answer ? std::move(answer->file) : FileDescriptor(), std::move(socket)));
  entry = constant;
  return constant;
}

bool ConstantSearch::IsWorthWaiting(uint64_t filled, TimePoint now) {
  if (!filled_ || filled > *filled_) {
    filled_ = filled;
    grew_at_ = now;
  }
  return now - grew_at_ < kStandstillMax;
}

StatusOr<SharedConstant::Ptr> ConstantSearch::Make(FileDescriptor file,
                                                   StatusOr<FileDescriptor> socket) const {
  SharedConstant::Ptr constant(new SharedConstant(digest_, size_));
  if (file.valid()) {
    HR_ASSIGN_OR_RETURN(constant->bytes_, MapPrivately(file.get(), 0, size_));
    constant->filled_ = size_;
  } else {
    HR_RETURN_IF_ERROR(WithContext(CheckMemoryAvailable(size_), "the job's data"));
    file = FileDescriptor(::memfd_create("headrace-data", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!file.valid()) return SystemError(errno, "creating shared memory");
  }
  constant->file_ = std::move(file);
  std::string name = NameOf(digest_);
  if (!socket.ok()) {
    absl::StrAppend(&name, "-", absl::Hex(Entropy()));
    socket = ListenLocal(name);
  }
  HR_RETURN_IF_ERROR(socket.status());
  constant->listener_.emplace(
      name, *std::move(socket), [self = constant.get()](FileDescriptor peer) {
        if (!IsOwnUser(peer)) return;
        const FileDescriptor none;
        const uint64_t filled = self->filled_;
        SendAll(peer, {{reinterpret_cast<const char*>(&filled), sizeof filled}},
                filled == self->size_ ? self->file_ : none, /*wait=*/false);
      });
  return constant;
}

}  // namespace headrace::service
