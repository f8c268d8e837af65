#include "headrace/io/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "headrace/base/atomic_file.h"
#include "headrace/base/blocking_read.h"
#include "headrace/io/url.h"

namespace headrace {
namespace {

// What a file takes of the disk.
uint64_t DiskBytes(uint64_t size) {
  constexpr uint64_t kUnitBytes = 4096;
  return (size + kUnitBytes - 1) / kUnitBytes * kUnitBytes;
}

int64_t InNanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

// Without O_NONBLOCK, opening a named pipe would wait for ever.
FileDescriptor OpenBlockFile(const std::string& path, int flags = 0) {
  return FileDescriptor(
      ::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | flags, 0600));
}

// Whoever owns the folder could put other data in place of the user's.
Status MakePrivateFolder(const std::string& folder) {
  HR_RETURN_IF_ERROR(MakeFoldersFor(folder));
  struct stat facts{};
  if ((::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) ||
      ::lstat(folder.c_str(), &facts) != 0) {
    return SystemError(errno, folder);
  }
  if (S_ISDIR(facts.st_mode) && facts.st_uid == ::geteuid()) return {};
  return Error(StatusCode::kPermissionDenied, folder, " is not a folder of this user's own");
}

// It must not look like a missing or forbidden data file, which skip_errors may drop.
Status CacheFailure(const Status& status) {
  if (status.ok() || absl::IsCancelled(status)) return status;
  if (absl::IsResourceExhausted(status)) {
    return Error(status.code(), "cannot write to the cache: ", status.message(),
                 "; make room, or lower cache_size= (on a worker, --cache-size)");
  }
  return Error(StatusCode::kFailedPrecondition, "cannot use the cache: ", status.message(),
               "; choose another cache_dir= (on a worker, --cache-dir)");
}

template <typename T>
StatusOr<T> OrCacheFailure(StatusOr<T> result) {
  return result.ok() ? std::move(result) : CacheFailure(result.status());
}

Status WriteError(const std::string& path) {
  const int error = errno;
  const Status status = SystemError(error, path);
  return error == EFBIG || error == EDQUOT ? Error(StatusCode::kResourceExhausted, status.message())
                                           : status;
}

}  // namespace

uint64_t AddToDataset(uint64_t dataset, std::string_view path) {
  const std::string name = RedactUrl(path);
  return XXH3_64bits_withSeed(name.data(), name.size(), dataset);
}

uint64_t DiskCache::BytesFor(uint64_t length) { return DiskBytes(StoredBlockBytes(length)); }

StatusOr<std::optional<Buffer>> DiskCache::Read(const BlockKey& key, uint64_t start, uint64_t end,
                                                const std::stop_token& stop) {
  HR_RETURN_IF_ERROR(CacheFailure(Start(stop)));
  const std::string path = PathOf(key.name);
  const FileDescriptor file = OpenBlockFile(path);
  if (!file.valid() && (errno == EMFILE || errno == ENFILE)) return SystemError(errno, path);
  struct stat facts{};
  if (!file.valid() || ::fstat(file.get(), &facts) != 0) return std::nullopt;
  std::optional<Buffer> bytes = ReadBlock(file, facts.st_size, key, start, end);
  // Writing the header also sets the time of use. If that fails, the block is only evicted sooner.
  if (bytes &&
      (InNanoseconds(facts.st_mtim) < started_ns_ || BlockHeader::Read(file).dataset != dataset_)) {
    BlockHeader{key.kind, dataset_}.Write(file);
  }
  return bytes;
}

StatusOr<bool> DiskCache::MakeRoom(const BlockKey& key, uint64_t bytes,
                                   const std::stop_token& stop) {
  return OrCacheFailure([&]() -> StatusOr<bool> {
    HR_RETURN_IF_ERROR(Start(stop));
    HR_ASSIGN_OR_RETURN(Account account, OpenAccount(stop));
    HR_RETURN_IF_ERROR(Remove(account, key.name));
    return Evict(account, bytes, RankEvictedBy(key.kind), stop);
  }());
}

StatusOr<bool> DiskCache::Put(const BlockKey& key, std::string_view bytes,
                              const std::stop_token& stop) {
  return OrCacheFailure([&]() -> StatusOr<bool> {
    HR_RETURN_IF_ERROR(Start(stop));
    FileDescriptor file;
    {
      HR_ASSIGN_OR_RETURN(Account account, OpenAccount(stop));
      HR_RETURN_IF_ERROR(Remove(account, key.name));
      const uint64_t stored_bytes = StoredBlockBytes(bytes.size());
      HR_ASSIGN_OR_RETURN(const bool fits,
                          Evict(account, BytesFor(bytes.size()), RankEvictedBy(key.kind), stop));
      if (!fits) return false;
      HR_ASSIGN_OR_RETURN(file, Create(account, key, stored_bytes));
    }
    // Until it is written, the block fails its checksums. So it needs no lock, and no sync.
    if (WriteBlock(file, key, bytes) && ::close(file.Release()) == 0) return true;
    Status failure = WriteError(PathOf(key.name));
    if (StatusOr<Account> account = OpenAccount(stop); account.ok()) {
      Remove(*account, key.name).IgnoreError();
    }
    return failure;
  }());
}

StatusOr<CacheLedger> DiskCache::OpenLedger() const { return OrCacheFailure(OpenLedgerFile()); }

StatusOr<CacheLedger> DiskCache::OpenLedgerFile() const {
  const std::string path = folder_ + "/ledger";
  // The user may delete the cache at any time.
  if (::access(path.c_str(), F_OK) != 0) HR_RETURN_IF_ERROR(MakePrivateFolder(folder_));
  return CacheLedger::Open(path);
}

StatusOr<uint64_t> DiskCache::Limit() const {
  HR_ASSIGN_OR_RETURN(const CacheLedger ledger, OpenLedger());
  return LimitWith(ledger.Read().value_or(CacheLedger::Totals()).bytes);
}

uint64_t DiskCache::LimitWith(uint64_t used_bytes) const {
  if (options_.bytes_max > 0) return options_.bytes_max;
  struct statvfs disk{};
  if (::statvfs(folder_.c_str(), &disk) != 0) return used_bytes;
  return (used_bytes + disk.f_bavail * disk.f_frsize) / 2;
}

Status DiskCache::Start(const std::stop_token& stop) {
  if (has_started_) return {};
  const std::lock_guard lock(start_mutex_);
  if (has_started_) return {};
  HR_RETURN_IF_ERROR(MakePrivateFolder(folder_));
  HR_ASSIGN_OR_RETURN(CacheLedger holder, OpenLedgerFile());
  HR_RETURN_IF_ERROR(holder.Hold(dataset_));
  holder_.emplace(std::move(holder));
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);  // The clock of files' times.
  started_ns_ = InNanoseconds(now);
  if (options_.bytes_max > 0) {  // It may be lower than it was.
    HR_ASSIGN_OR_RETURN(Account account, OpenAccount(stop));
    HR_RETURN_IF_ERROR(Evict(account, 0, Rank::kUnpacked, stop).status());
  }
  has_started_ = true;
  return {};
}

StatusOr<DiskCache::Account> DiskCache::OpenAccount(const std::stop_token& stop) {
  HR_ASSIGN_OR_RETURN(CacheLedger ledger, OpenLedgerFile());
  HR_RETURN_IF_ERROR(ledger.Lock(stop));
  const std::optional<CacheLedger::Totals> totals = ledger.Read();
  Account account{std::move(ledger), totals.value_or(CacheLedger::Totals())};
  if (!totals) {
    const std::lock_guard lock(eviction_mutex_);
    HR_RETURN_IF_ERROR(Scan(account, stop));
  }
  return account;
}

StatusOr<bool> DiskCache::Evict(Account& account, uint64_t bytes, Rank rank_max,
                                const std::stop_token& stop) {
  const uint64_t limit = LimitWith(account.totals.bytes);
  if (bytes > limit) return false;
  const std::lock_guard lock(eviction_mutex_);
  const auto has_closed = [&](uint64_t other) { return !account.ledger.IsHeldByAnother(other); };
  HeldDatasets held;
  for (bool is_fresh = false; account.totals.bytes > limit - bytes;) {
    if (!candidates_.empty() && candidates_.back().rank <= rank_max) {
      // Another dataset may have used the block since the scan.
      const std::optional<Candidate> block = Assess(account, candidates_.back().name, held);
      candidates_.pop_back();
      if (block && block->rank <= rank_max) HR_RETURN_IF_ERROR(Remove(account, block->name));
      continue;
    }
    // A full cache is asked for room at each miss, so it scans only if that may find some.
    const bool may_find = !has_scanned_ || rank_max != Rank::kUnused ||
                          std::ranges::any_of(open_datasets_, has_closed);
    if (is_fresh || !may_find) return false;
    HR_RETURN_IF_ERROR(Scan(account, stop));
    has_scanned_ = is_fresh = true;
    held.clear();
  }
  return true;
}

Status DiskCache::Scan(Account& account, const std::stop_token& stop) {
  const BlockingRead blocking(folder_);
  candidates_.clear();
  open_datasets_.clear();
  HeldDatasets held;
  uint64_t bytes = 0;
  std::error_code error;
  namespace fs = std::filesystem;
  for (fs::recursive_directory_iterator entry(folder_,
                                              fs::directory_options::skip_permission_denied, error);
       !error && entry != fs::end(entry); entry.increment(error)) {
    if (stop.stop_requested()) return Error(StatusCode::kCancelled, "cancelled");
    if (entry.depth() > 0) entry.disable_recursion_pending();
    const std::optional<BlockName> name = BlockName::Parse(entry->path().filename().native());
    if (!name || entry->path().native() != PathOf(*name)) continue;
    if (const std::optional<Candidate> block = Assess(account, *name, held)) {
      bytes += candidates_.emplace_back(*block).bytes;
    }
  }
  if (error) return SystemError(error.value(), folder_);
  std::ranges::sort(candidates_, std::greater(),
                    [](const Candidate& block) { return std::pair(block.rank, block.used_ns); });
  account.totals.bytes = bytes;
  return account.ledger.Write(account.totals);
}

std::optional<DiskCache::Candidate> DiskCache::Assess(const Account& account, const BlockName& name,
                                                      HeldDatasets& held) {
  const FileDescriptor file = OpenBlockFile(PathOf(name));
  struct stat facts{};
  if (::fstat(file.get(), &facts) != 0 || !S_ISREG(facts.st_mode)) return std::nullopt;
  Candidate block{Rank::kUnused, InNanoseconds(facts.st_mtim), name, DiskBytes(facts.st_size)};
  const auto [kind, dataset] = BlockHeader::Read(file);
  if (dataset != dataset_) {
    const auto [known, is_new] = held.try_emplace(dataset);
    if (is_new) known->second = account.ledger.IsHeldByAnother(dataset);
    if (!known->second) return block;
    open_datasets_.insert(dataset);
  }
  const bool is_left_over = dataset == dataset_ && block.used_ns < started_ns_;
  block.rank = kind != BlockKind::kUnpacked ? Rank::kRemote
               : is_left_over               ? Rank::kLeftOver
                                            : Rank::kUnpacked;
  return block;
}

// The totals change after a removal and before a creation. So a process that is killed between the
// two steps leaves them too high, until the next scan, and never too low.
Status DiskCache::Remove(Account& account, const BlockName& name) {
  const std::string path = PathOf(name);
  struct stat facts{};
  if (::lstat(path.c_str(), &facts) != 0) return {};
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) return SystemError(errno, path);
  account.totals.bytes -= std::min(account.totals.bytes, DiskBytes(facts.st_size));
  return account.ledger.Write(account.totals);
}

StatusOr<FileDescriptor> DiskCache::Create(Account& account, const BlockKey& key,
                                           uint64_t stored_bytes) {
  const std::string path = PathOf(key.name);
  const CacheLedger::Totals before = account.totals;
  HR_RETURN_IF_ERROR(
      account.ledger.Write({before.bytes + DiskBytes(stored_bytes), before.stores + 1}));
  FileDescriptor file = OpenBlockFile(path, O_CREAT | O_EXCL);
  if (!file.valid() && errno == ENOENT &&
      ::mkdir(path.substr(0, path.rfind('/')).c_str(), 0700) == 0) {
    file = OpenBlockFile(path, O_CREAT | O_EXCL);
  }
  // It has its full size from the start, so that a scan counts it as the totals do.
  if (file.valid() && ::ftruncate(file.get(), static_cast<off_t>(stored_bytes)) == 0 &&
      BlockHeader{key.kind, dataset_}.Write(file)) {
    return file;
  }
  Status failure = WriteError(path);
  if (file.valid()) ::unlink(path.c_str());
  account.ledger.Write(before).IgnoreError();
  return failure;
}

}  // namespace headrace
