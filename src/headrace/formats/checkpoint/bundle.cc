#include "headrace/formats/checkpoint/bundle.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <mutex>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"

#include "headrace/formats/checkpoint/bundle_data.h"

namespace headrace::bundle {
namespace {

using Paths = std::vector<std::string>;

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

// Makes `index` and the files at `data`, which are synced and in the order of its shards, the
// checkpoint at `prefix`. Those files are moved. Any earlier checkpoint is whole until then.
//
// The name of a data file has the number of shards, which the index gives. So the files of a new
// checkpoint never need the names that the present index stands for, and the rename of the index
// alone switches from one whole checkpoint to the other, for TensorFlow's readers too.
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

constexpr int kOpeningsMax = 100;

Status Replaced(const std::string& prefix) {
  return Error(StatusCode::kAborted, "the checkpoint ", prefix,
               " was replaced while it was read; restore it again");
}

// Checkpoints that are to become one.
struct Parts {
  Status Add(const DataRoot& root, const std::string& prefix, bool may_be_missing);

  Index index;
  std::set<std::string> index_paths;
  std::vector<std::string> data_paths;  // By shard.
};

Status Parts::Add(const DataRoot& root, const std::string& prefix, bool may_be_missing) {
  HR_ASSIGN_OR_RETURN(const std::string path, IndexPath(root, prefix));
  const StatusOr<RegularFile> file = RegularFile::Open(path);
  StatusOr<Index> part = file.ok() ? ReadIndex(*file) : file.status();
  if (!part.ok())
    return may_be_missing && absl::IsNotFound(part.status()) ? Status() : part.status();
  if (!index_paths.insert(path).second) return InvalidArgument(prefix, " is listed twice");
  for (int shard = 0; shard < part->shards; ++shard) {
    HR_ASSIGN_OR_RETURN(std::string data, DataPath(root, prefix, shard, part->shards));
    struct stat facts{};
    if (::stat(data.c_str(), &facts) != 0) return SystemError(errno, data);
    if (!S_ISREG(facts.st_mode)) return DataError(data, ": not a regular file");
    data_paths.push_back(std::move(data));
  }
  for (auto& [key, entry] : part->entries) {
    if (entry.slices.empty()) entry.shard += index.shards;
    HR_RETURN_IF_ERROR(index.Add(key, std::move(entry)));
  }
  index.shards += part->shards;
  return {};
}

}  // namespace

StatusOr<Writer> Writer::Create(const DataRoot& root, const std::string& prefix) {
  HR_RETURN_IF_ERROR(IndexPath(root, prefix).status());
  HR_ASSIGN_OR_RETURN(const std::string data_path, DataPath(root, prefix, 0, 1));
  HR_ASSIGN_OR_RETURN(AtomicFile data, AtomicFile::Create(data_path));
  return Writer(root, prefix, std::move(data));
}

Status Writer::Add(const std::string& name, int32_t type, const Tensor& tensor) {
  Entry entry{.type = type, .shape = tensor.shape(), .offset = size_};
  const auto write = [&](std::string_view bytes) {
    size_ += std::ssize(bytes);
    return data_file_.Append(bytes);
  };
  HR_ASSIGN_OR_RETURN(entry.checksum, EncodeTensor(tensor, write));
  entry.size = size_ - entry.offset;
  return index_.Add(name, std::move(entry));
}

Status Writer::AddSlice(const std::string& name, int32_t type, const Tensor& tensor,
                        const Shape& whole, const Slice& slice) {
  HR_ASSIGN_OR_RETURN(const Shape shape, slice.ShapeIn(whole));
  if (shape != tensor.shape()) {
    return InvalidArgument(tensor.Describe(), " does not have the shape of its slice");
  }
  if (shape == whole) return Add(name, type, tensor);
  HR_RETURN_IF_ERROR(index_.Add(name, {.type = type, .shape = whole, .slices = {slice}}));
  return Add(SliceKey(name, slice), type, tensor);
}

Status Writer::Finish() {
  HR_RETURN_IF_ERROR(data_file_.Sync());
  return Install(*root_, prefix_, std::move(index_), {&data_file_.temp_path(), 1});
}

// A writer replaces the index before it touches the old data files. So if the index is still there
// after they are opened, they belong to it.
StatusOr<Reader> Reader::Open(const DataRoot& root, const std::string& prefix) {
  HR_ASSIGN_OR_RETURN(const std::string path, IndexPath(root, prefix));
  for (int opening = 0; opening < kOpeningsMax; ++opening) {
    HR_ASSIGN_OR_RETURN(RegularFile file, RegularFile::Open(path));
    HR_ASSIGN_OR_RETURN(Index index, ReadIndex(file));
    Reader reader(root, prefix, std::move(file), std::move(index));
    for (int shard = 0; shard < std::min(reader.index_.shards, kHeldShardsMax); ++shard) {
      reader.shards_.push_back(reader.OpenShard(shard));
    }
    if (reader.index_file_.IsStillThere()) return reader;
  }
  return Replaced(prefix);
}

StatusOr<RegularFile> Reader::OpenShard(int shard) const {
  HR_ASSIGN_OR_RETURN(const std::string path, DataPath(*root_, prefix_, shard, index_.shards));
  return RegularFile::Open(path);
}

StatusOr<const Entry*> Reader::Find(const std::string& name) const {
  const auto found = index_.entries.find(name);
  if (found != index_.entries.end()) return &found->second;
  return Error(StatusCode::kNotFound, "'", absl::CHexEscape(name), "' is not in the checkpoint ",
               prefix_);
}

StatusOr<const Entry*> Reader::FindSlice(const std::string& name, const Slice& slice) const {
  HR_ASSIGN_OR_RETURN(const Entry* whole, Find(name));
  HR_ASSIGN_OR_RETURN(const Shape shape, slice.ShapeIn(whole->shape));
  const auto found = index_.entries.find(SliceKey(name, slice));
  if (found == index_.entries.end() || found->second.type != whole->type ||
      found->second.shape != shape) {
    return DataError(prefix_, ": a slice is missing or does not fit its tensor");
  }
  return &found->second;
}

StatusOr<Tensor> Reader::Read(const Entry& entry, DType dtype, size_t bytes_max,
                              Allocator& allocator) const {
  const size_t overhead = IsString(dtype) ? *ItemCount(entry.shape) * sizeof(std::string) : 0;
  if (entry.size + overhead > bytes_max) {
    return Error(StatusCode::kResourceExhausted, "the tensor would take ", entry.size + overhead,
                 " bytes, and the limit is ", bytes_max);
  }
  const auto read = [&](const StatusOr<RegularFile>& file) -> StatusOr<Tensor> {
    HR_RETURN_IF_ERROR(file.status());
    HR_ASSIGN_OR_RETURN(Buffer bytes, file->Read(entry.offset, entry.size, allocator));
    StatusOr<Tensor> tensor = DecodeTensor(dtype, entry.shape, std::move(bytes), entry.checksum);
    return tensor.ok() ? std::move(tensor) : WithContext(tensor.status(), file->path());
  };
  if (entry.shard < kHeldShardsMax) return read(shards_[entry.shard]);
  const StatusOr<RegularFile> file = OpenShard(entry.shard);
  return index_file_.IsStillThere() ? read(file) : Replaced(prefix_);
}

Status Merge(const DataRoot& root, std::span<const std::string> parts, const std::string& prefix,
             MergeOptions options) {
  HR_ASSIGN_OR_RETURN(const std::string index_path, IndexPath(root, prefix));
  Parts all;
  for (const std::string& part : parts) {
    HR_RETURN_IF_ERROR(all.Add(root, part, options.allows_missing));
  }
  if (all.index_paths.empty()) return InvalidArgument("there is no checkpoint to merge");
  HR_RETURN_IF_ERROR(Install(root, prefix, std::move(all.index), all.data_paths));
  // The checkpoint is complete, so a failure to remove the parts is harmless.
  all.index_paths.erase(index_path);
  for (const std::string& path : all.index_paths) {
    ::unlink(path.c_str());
    if (options.removes_folders) ::rmdir(path.substr(0, path.rfind('/')).c_str());
  }
  return {};
}

}  // namespace headrace::bundle
