#include "headrace/io/cache_ledger.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <thread>

#include "headrace/base/blocking_read.h"
#include "headrace/base/random.h"

namespace headrace {
namespace {

// Each lock is on one byte, far beyond the file's end. That of the totals is on byte 0.
uint64_t DatasetByte(uint64_t dataset) { return uint64_t{1} << 60 | dataset >> 4; }
uint64_t ClaimByte(uint64_t id) { return uint64_t{2} << 60 | id >> 4; }

struct flock LockOn(short type, uint64_t offset) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(offset), .l_len = 1};
}

using LedgerWords = std::array<uint64_t, 3>;

LedgerWords WordsOf(const CacheLedger::Totals& totals) {
  return {totals.bytes, totals.stores, MixKey(totals.bytes, totals.stores)};
}

}  // namespace

StatusOr<CacheLedger> CacheLedger::Open(const std::string& path) {
  FileDescriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!file.valid()) return SystemError(errno, path);
  return CacheLedger(path, std::move(file));
}

// Closing would not do, since a child that was forked meanwhile shares the locks.
CacheLedger::~CacheLedger() {
  struct flock all{.l_type = F_UNLCK, .l_whence = SEEK_SET};
  if (file_.valid() && process_ == ::getpid()) ::fcntl(file_.get(), F_OFD_SETLK, &all);
}

Status CacheLedger::Lock(const std::stop_token& stop) {
  constexpr std::chrono::microseconds kPauseMax(5000);
  const BlockingRead blocking(path_);
  for (std::chrono::microseconds pause(20);; pause = std::min(2 * pause, kPauseMax)) {
    HR_ASSIGN_OR_RETURN(const bool is_locked, TryLock(F_WRLCK, 0));
    if (is_locked) return {};
    if (stop.stop_requested()) return Error(StatusCode::kCancelled, "cancelled");
    std::this_thread::sleep_for(pause);
  }
}

std::optional<CacheLedger::Totals> CacheLedger::Read() const {
  LedgerWords words{};
  if (::pread(file_.get(), words.data(), sizeof words, 0) != sizeof words) return std::nullopt;
  const Totals totals{words[0], words[1]};
  return words == WordsOf(totals) ? std::optional(totals) : std::nullopt;
}

Status CacheLedger::Write(const Totals& totals) {
  const LedgerWords words = WordsOf(totals);
  const ssize_t count = ::pwrite(file_.get(), words.data(), sizeof words, 0);
  return count == sizeof words ? Status() : SystemError(count < 0 ? errno : ENOSPC, path_);
}

StatusOr<bool> CacheLedger::TryClaim(uint64_t id) { return TryLock(F_WRLCK, ClaimByte(id)); }

void CacheLedger::Unclaim(uint64_t id) { TryLock(F_UNLCK, ClaimByte(id)).IgnoreError(); }

Status CacheLedger::Hold(uint64_t dataset) {
  return TryLock(F_RDLCK, DatasetByte(dataset)).status();
}

bool CacheLedger::IsHeldByAnother(uint64_t dataset) const {
  struct flock lock = LockOn(F_WRLCK, DatasetByte(dataset));
  return ::fcntl(file_.get(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

StatusOr<bool> CacheLedger::TryLock(short type, uint64_t offset) {
  struct flock lock = LockOn(type, offset);
  if (::fcntl(file_.get(), F_OFD_SETLK, &lock) == 0) return true;
  if (errno == EAGAIN || errno == EACCES || errno == EINTR) return false;
  const int error = errno;
  return SystemError(error, "cannot lock " + path_);
}

}  // namespace headrace
