#include "headrace/formats/checkpoint/bundle_files.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <cstdio>
#include <mutex>
#include <set>

#include "absl/strings/str_format.h"
#include "headrace/base/atomic_file.h"

namespace headrace::bundle {
namespace {

using Paths = std::vector<std::string>;

// Held while a checkpoint's files get their names, so that two saves to one prefix do not mix.
// Where the file system has no locks, it keeps out only this process's other threads.
class NamingLock {
 public:
  explicit NamingLock(std::string path) : in_process_(mutex), path_(std::move(path)) {
    for (int tries = 0; tries < kTriesMax; ++tries) {
      file_ =
          FileDescriptor(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666));
      const bool is_locked = file_.valid() && ::flock(file_.get(), LOCK_EX) == 0;
      // The last holder has removed the file that it locked.
      if (is_locked ? IsFileAt(file_, path_) : errno != EINTR) return;
    }
  }
  NamingLock(const NamingLock&) = delete;
  ~NamingLock() {
    if (file_.valid()) ::unlink(path_.c_str());
  }

 private:
  static constexpr int kTriesMax = 1000;
  static inline std::mutex mutex;

  std::lock_guard<std::mutex> in_process_;
  std::string path_;
  FileDescriptor file_;
};

StatusOr<Paths> DataPaths(const DataRoot& root, const std::string& prefix, int shards) {
  Paths paths(shards);
  for (int shard = 0; shard < shards; ++shard) {
    HR_ASSIGN_OR_RETURN(paths[shard], DataPath(root, prefix, shard, shards));
  }
  return paths;
}

// Switches the checkpoint from the data files `earlier` to `next`, which get the bytes of
// `sources`. Any beyond those are empty.
Status Switch(const std::string& index_path, Index& index, const Paths& earlier, const Paths& next,
              std::span<const std::string> sources) {
  index.shards = static_cast<int32_t>(next.size());
  HR_ASSIGN_OR_RETURN(const std::string bytes, index.Encode());
  HR_ASSIGN_OR_RETURN(AtomicFile index_file, AtomicFile::Create(index_path));
  HR_RETURN_IF_ERROR(index_file.Append(bytes));
  HR_RETURN_IF_ERROR(index_file.Sync());
  const std::set<std::string> in_use(earlier.begin(), earlier.end());
  for (size_t shard = 0; shard < next.size(); ++shard) {
    const bool is_spare = shard >= sources.size();
    if (is_spare || in_use.contains(sources[shard])) {
      HR_ASSIGN_OR_RETURN(AtomicFile file, is_spare
                                               ? AtomicFile::Create(next[shard])
                                               : AtomicFile::CopyOf(sources[shard], next[shard]));
      HR_RETURN_IF_ERROR(file.Commit());
    } else if (std::rename(sources[shard].c_str(), next[shard].c_str()) != 0) {
      return SystemError(errno, sources[shard]);
    }
  }
  // The index's name must not be durable before those of the data files.
  HR_RETURN_IF_ERROR(SyncFolderOf(index_path));
  HR_RETURN_IF_ERROR(index_file.Commit());
  HR_RETURN_IF_ERROR(SyncFolderOf(index_path));
  for (const std::string& path : earlier) ::unlink(path.c_str());
  return {};
}

}  // namespace

StatusOr<std::string> IndexPath(const DataRoot& root, const std::string& prefix) {
  if (prefix.empty()) return InvalidArgument("a checkpoint's prefix must not be empty");
  return root.Resolve(prefix + ".index");
}

StatusOr<std::string> DataPath(const DataRoot& root, const std::string& prefix, int shard,
                               int shards) {
  return root.Resolve(absl::StrFormat("%s.data-%05d-of-%05d", prefix, shard, shards));
}

StatusOr<Index> ReadIndex(const RegularFile& file) {
  HR_ASSIGN_OR_RETURN(const Buffer bytes, file.ReadAll(kIndexBytesMax));
  StatusOr<Index> index = Index::Decode(bytes.view());
  return index.ok() ? std::move(index) : WithContext(index.status(), file.path());
}

Status Install(const DataRoot& root, const std::string& prefix, Index index,
               std::span<const std::string> data) {
  HR_ASSIGN_OR_RETURN(const std::string index_path, IndexPath(root, prefix));
  const int shards = index.shards;
  HR_ASSIGN_OR_RETURN(const Paths usual, DataPaths(root, prefix, shards));
  HR_RETURN_IF_ERROR(MakeFoldersFor(index_path));
  const NamingLock lock(index_path + ".lock");

  const StatusOr<RegularFile> file = RegularFile::Open(index_path);
  if (absl::IsNotFound(file.status())) return Switch(index_path, index, {}, usual, data);
  const StatusOr<Index> present = file.ok() ? ReadIndex(*file) : file.status();
  if (present.ok() && present->shards != shards) {
    HR_ASSIGN_OR_RETURN(const Paths earlier, DataPaths(root, prefix, present->shards));
    return Switch(index_path, index, earlier, usual, data);
  }
  // The old checkpoint has the names "-of-N", so first switch to "-of-N+1", with an empty shard.
  HR_ASSIGN_OR_RETURN(const Paths interim, DataPaths(root, prefix, shards + 1));
  HR_RETURN_IF_ERROR(Switch(index_path, index, usual, interim, data));
  // The checkpoint is already saved, so a failure to switch back to "-of-N" is harmless.
  Switch(index_path, index, interim, usual, std::span(interim).first(shards)).IgnoreError();
  return {};
}

}  // namespace headrace::bundle
