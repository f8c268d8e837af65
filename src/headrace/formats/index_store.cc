#include "headrace/formats/index_store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <thread>

#include "absl/strings/match.h"
#include "headrace/base/atomic_file.h"
#include "headrace/base/log.h"
#include "headrace/base/random.h"
#include "headrace/formats/registry.h"
#include "headrace/io/cached_reader.h"
#include "headrace/io/file_mapping.h"
#include "headrace/io/regular_file.h"
#include "headrace/io/url.h"

namespace headrace {
namespace {

constexpr char kIndexFolder[] = "/indexes/";
constexpr char kIndexExtension[] = ".hrindex";
constexpr char kIndexLock[] = "lock";
constexpr size_t kKeyDigits = 32;
constexpr uint64_t kReadIndexBytesMax = 16 << 10;
constexpr uint64_t kEndBytes = 2 << 10;
constexpr uint64_t kNanosecondsPerSecond = 1'000'000'000;
constexpr std::chrono::milliseconds kLockPoll(10);
constexpr time_t kDaySeconds = 86'400;
constexpr time_t kUnusedSeconds = 30 * kDaySeconds;

uint64_t HashOf(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

StatusOr<uint64_t> SampleEnds(File& file, uint64_t size) {
  const std::array<ByteRange, 2> ends = {
      {{0, std::min(size, kEndBytes)}, {size - std::min(size, kEndBytes), size}}};
  if (size == 0) return 0;
  HR_ASSIGN_OR_RETURN(const std::vector<Buffer> bytes, file.ReadAt(ends));
  return HashOf(bytes[1].view(), HashOf(bytes[0].view(), 0));
}

// The name is hidden, so that patterns such as data/* pass over it, ours and others'.
std::string PathBeside(const std::string& path) {
  const size_t name = path.rfind('/') + 1;
  return absl::StrCat(path.substr(0, name), ".", path.substr(name), kIndexExtension);
}

// A URL's size is not known, so it is read until it ends or is too large to be the index.
StatusOr<Buffer> Download(const File& file, uint64_t bytes_max) {
  ByteReader bytes(file);
  HR_ASSIGN_OR_RETURN(const std::string_view all, bytes.Peek(bytes_max));
  return Buffer::CopyOf(all);
}

// Small files are read, and so are any beyond the mappings that a process can afford. What a file
// loses while it is mapped reads as zeros, which fail the index's checksums.
StatusOr<Buffer> MapIndex(const std::string& path) {
  static std::atomic<uint64_t> mapped = 0;
  HR_ASSIGN_OR_RETURN(const RegularFile file, RegularFile::Open(path));
  if (file.size() <= kReadIndexBytesMax || mapped >= KeptMappings::kKeptMax) {
    return file.ReadAll(file.size());
  }
  HR_ASSIGN_OR_RETURN(const auto mapping, FileMapping::Open({path}));
  MappingGuard::Arm();
  ++mapped;
  const std::shared_ptr<void> owner(nullptr, [mapping](void*) { --mapped; });
  return Buffer(owner, const_cast<char*>(mapping->view().data()), mapping->view().size());
}

std::optional<RecordIndex> Parsed(StatusOr<Buffer> bytes, bool verifies) {
  if (!bytes.ok()) return std::nullopt;
  StatusOr<RecordIndex> index = RecordIndex::Parse(*std::move(bytes));
  if (!index.ok() || (verifies && !index->Verify().ok())) return std::nullopt;
  return *std::move(index);
}

// It is not synced, since its checksums show what a power cut has left.
Status Store(const RecordIndex& index, const std::string& path, mode_t mode) {
  HR_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path, mode));
  HR_RETURN_IF_ERROR(file.Append(index.bytes()));
  return file.Commit();
}

// Holds one byte of the folder's lock file. A lock only saves work, so it does nothing where the
// folder has no locks.
class IndexLock {
 public:
  IndexLock(const std::string& folder, uint64_t key)
      : range_{.l_whence = SEEK_SET, .l_start = static_cast<off_t>(key >> 2), .l_len = 1} {
    const std::string path = folder + kIndexLock;
    MakeFoldersFor(path).IgnoreError();
    file_ = FileDescriptor(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  }
  IndexLock(const IndexLock&) = delete;
  // Closing is not enough, as a forked child may have the descriptor too.
  ~IndexLock() { Set(F_UNLCK); }

  Status Acquire(const File& file) {
    while (!Set(F_WRLCK) && errno == EAGAIN) {
      HR_RETURN_IF_ERROR(file.CheckCancelled());
      std::this_thread::sleep_for(kLockPoll);
    }
    return {};
  }

 private:
  bool Set(int16_t type) {
    range_.l_type = type;
    return ::fcntl(file_.get(), F_OFD_SETLK, &range_) == 0;
  }

  struct flock range_;
  FileDescriptor file_;
};

}  // namespace

StatusOr<IndexStore> IndexStore::For(const v1::Format& format, File file,
                                     const std::string& cache_folder) {
  HR_ASSIGN_OR_RETURN(const FormatKind* kind, FindFormat(format));
  IndexStore store(format, std::move(file));
  IndexedFile& described = store.described_;
  const FileInfo& info = store.file_.info();
  if (store.file_.is_local()) {
    HR_ASSIGN_OR_RETURN(const FileFacts facts, StatFile(info.path));
    described.modified_ns = facts.modified_ns;
    store.stamp_ = facts.stamp;
  }
  HR_ASSIGN_OR_RETURN(described.size, store.file_.Size());
  described.layout = HashOf(absl::StrCat(kind->name(), " ", format.encoding(), " ",
                                         kind->layout ? kind->layout(format) : ""),
                            0);
  if (info.version.empty()) {
    HR_ASSIGN_OR_RETURN(described.sample, SampleEnds(store.file_, described.size));
  }
  store.key_ = MixKey(described.size, described.layout, described.sample, store.stamp_);
  // A signature may change while the file stays.
  const std::string name =
      info.version.empty() ? info.path : WithoutCredentials(info.path) + info.version;
  const XXH128_hash_t hash = XXH3_128bits_withSeed(name.data(), name.size(), store.key_);
  store.key_ = hash.low64;
  store.folder_ = cache_folder + kIndexFolder;
  store.cached_path_ = absl::StrCat(store.folder_, absl::Hex(hash.high64, absl::kZeroPad16),
                                    absl::Hex(hash.low64, absl::kZeroPad16), kIndexExtension);
  return store;
}

std::optional<RecordIndex> IndexStore::FindCached(bool verifies) const {
  std::optional<RecordIndex> index = Parsed(MapIndex(cached_path_), verifies);
  const bool fits =
      index && index->file().size == described_.size && index->file().layout == described_.layout;
  return fits ? index : std::nullopt;
}

std::optional<RecordIndex> IndexStore::Find(bool verifies) {
  if (std::optional<RecordIndex> index = FindCached(verifies)) return index;
  std::optional<RecordIndex> index = FindBeside(verifies || !file_.is_local());
  if (index && !file_.is_local()) Store(*index, cached_path_, 0600).IgnoreError();
  return index;
}

std::optional<RecordIndex> IndexStore::FindBeside(bool verifies) {
  const std::string& path = file_.info().path;
  if (!file_.is_local() && absl::StrContains(path, '?')) return std::nullopt;
  const std::string beside = PathBeside(path);
  // No index takes more than a few bytes for each of its file's, or for each it unpacks to.
  const uint64_t bytes_max = 4 * described_.size + (64 << 20);
  std::optional<RecordIndex> index = Parsed(
      file_.is_local() ? MapIndex(beside) : Download(file_.Sibling(beside), bytes_max), verifies);
  if (!index) return std::nullopt;
  const IndexedFile& seen = index->file();
  if (seen.size != described_.size || seen.layout != described_.layout) return std::nullopt;
  if (!file_.is_local()) {
    // An upload keeps no time of change. Reading checks each record against its place.
    return SampleEnds(file_, seen.size) == StatusOr<uint64_t>(seen.sample) ? index : std::nullopt;
  }
  // Archives and some file systems keep only whole seconds.
  const uint64_t seconds = seen.modified_ns - seen.modified_ns % kNanosecondsPerSecond;
  const bool is_unchanged =
      described_.modified_ns == seen.modified_ns || described_.modified_ns == seconds;
  return is_unchanged && seen.sample == described_.sample ? index : std::nullopt;
}

StatusOr<RecordIndex> IndexStore::Scan(ThreadPool& threads, ScanProgress& progress) {
  HR_ASSIGN_OR_RETURN(RecordIndex index,
                      BuildIndex(*format_, file_, described_, threads, progress));
  if (!file_.is_local()) return index;
  HR_ASSIGN_OR_RETURN(const FileFacts facts, StatFile(file_.info().path));
  if (facts.modified_ns == described_.modified_ns) return index;
  return DataError(file_.info().path, ": it changed while it was being indexed");
}

StatusOr<RecordIndex> IndexStore::Build(ThreadPool& threads, ScanProgress& progress) {
  IndexLock lock(folder_, key_);
  HR_RETURN_IF_ERROR(lock.Acquire(file_));
  if (std::optional<RecordIndex> index = FindCached(/*verifies=*/true)) {
    progress += described_.size;
    return *std::move(index);
  }
  HR_ASSIGN_OR_RETURN(RecordIndex index, Scan(threads, progress));
  const Status stored = Store(index, cached_path_, 0600);
  if (stored.ok()) return FindCached(/*verifies=*/false).value_or(std::move(index));
  static std::atomic_flag has_warned;
  if (!has_warned.test_and_set()) {
    Log(LogLevel::kWarning,
        absl::StrCat("the index of ", RedactUrl(file_.info().path), " cannot be stored (",
                     Message(stored), "), so each process scans the data; choose another folder ",
                     "with cache_dir= or HEADRACE_CACHE_DIR, or run `headrace index`"));
  }
  return index;
}

StatusOr<RecordIndex> IndexStore::BuildBeside(ThreadPool& threads, ScanProgress& progress) {
  if (std::optional<RecordIndex> index = FindBeside(/*verifies=*/true)) {
    progress += described_.size;
    return *std::move(index);
  }
  HR_ASSIGN_OR_RETURN(RecordIndex index, Scan(threads, progress));
  HR_RETURN_IF_ERROR(Store(index, PathBeside(file_.info().path), 0666));
  return index;
}

void RemoveUnusedIndexes(const std::string& cache_folder) {
  const std::string folder = cache_folder + kIndexFolder;
  const std::string lock = folder + kIndexLock;
  const time_t now = ::time(nullptr);
  struct stat facts{};
  if (::stat(lock.c_str(), &facts) != 0 || now - facts.st_mtime < kDaySeconds) return;
  ::utimensat(AT_FDCWD, lock.c_str(), nullptr, 0);
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    const bool is_ours = name.find_first_not_of("0123456789abcdef") == kKeyDigits &&
                         name.substr(kKeyDigits).starts_with(kIndexExtension);
    if (is_ours && ::lstat(entry->path().c_str(), &facts) == 0 &&
        now - std::max(facts.st_atime, facts.st_mtime) > kUnusedSeconds) {
      ::unlink(entry->path().c_str());
    }
  }
}

}  // namespace headrace
