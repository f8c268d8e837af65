#include "headrace/formats/checkpoint/bundle.h"

#include <sys/stat.h>

#include <cerrno>
#include <set>

#include "absl/strings/escaping.h"
#include "headrace/formats/checkpoint/bundle_data.h"
#include "headrace/formats/checkpoint/bundle_files.h"

namespace headrace::bundle {
namespace {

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
