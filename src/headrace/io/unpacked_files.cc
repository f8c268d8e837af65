#include "headrace/io/unpacked_files.h"

#include <mutex>
#include <unordered_map>

#include "headrace/base/random.h"
#include "headrace/io/cached_reader.h"
#include "headrace/io/disk_cache.h"
#include "headrace/io/regular_file.h"
#include "headrace/io/url.h"

namespace headrace {

Status CheckRoomToUnpack(const DiskCache& cache, std::span<const FileInfo> unpacked) {
  if (unpacked.empty()) return {};
  HR_ASSIGN_OR_RETURN(const uint64_t limit, cache.Limit());
  uint64_t needed = 0;
  for (const FileInfo& file : unpacked) {
    needed += *file.size / kCacheBlockBytes * DiskCache::BytesFor(kCacheBlockBytes) +
              DiskCache::BytesFor(*file.size % kCacheBlockBytes);
  }
  if (needed <= limit) return {};
  return Error(StatusCode::kResourceExhausted, RedactUrl(unpacked[0].path),
               unpacked.size() > 1 ? " and others" : "", ": unpacking takes ", needed,
               " bytes, and the cache in ", cache.options().folder, " may hold ", limit, "; ",
               kHowToEnlargeCache);
}

// To the cache, an unpacked file is like one on a server without ranges. Its `version` names it.
class UnpackedFiles::Unpacker final : public UrlReader {
 public:
  explicit Unpacker(Unpack unpack) : unpack_(std::move(unpack)) {}

  void Add(const std::string& version, const File& packed) {
    const std::lock_guard lock(mutex_);
    packed_.try_emplace(version, packed);
  }

  StatusOr<std::vector<Facts>> Examine(std::span<const FileInfo> files,
                                       const std::stop_token&) const override {
    return std::vector(files.size(), Facts{.has_ranges = false});
  }

  StatusOr<std::vector<Buffer>> Read(std::span<const Request>,
                                     const std::stop_token&) const override {
    return Error(StatusCode::kInternal, "a file can be unpacked only from its start");
  }

  StatusOr<Chunks> Stream(const FileInfo& file, ByteRange, uint64_t,
                          const std::stop_token& stop) const override {
    std::unique_lock lock(mutex_);
    const auto bytes = std::make_shared<ByteReader>(packed_.at(file.version).WithStop(stop));
    lock.unlock();
    HR_RETURN_IF_ERROR(WithContext(unpack_(*bytes), RedactUrl(file.path)));
    return Chunks([bytes, size = file.size,
                   given = uint64_t{0}]() mutable -> StatusOr<std::optional<Buffer>> {
      if (given < bytes->offset()) return Buffer::Adopt(std::string(given = bytes->offset(), '\0'));
      const StatusOr<std::string_view> chunk = bytes->Peek();
      Status status = chunk.status();
      given += chunk.value_or("").size();
      if (status.ok() && size && (chunk->empty() ? given != *size : given > *size)) {
        status = DataError("it does not unpack to the ", *size, " bytes that were expected");
      }
      HR_RETURN_IF_ERROR(WithContext(status, RedactUrl(bytes->file().path)));
      if (chunk->empty()) return std::nullopt;
      bytes->Consume(chunk->size());
      return Buffer::CopyOf(*chunk);
    });
  }

  uint64_t SeekCostBytes() const override { return 32 << 10; }

 private:
  const Unpack unpack_;
  mutable std::mutex mutex_;
  std::unordered_map<std::string, File> packed_;  // By version. Guarded by `mutex_`.
};

UnpackedFiles::UnpackedFiles(std::shared_ptr<DiskCache> cache, std::string recipe, Unpack unpack)
    : recipe_(std::move(recipe)),
      unpacker_(std::make_shared<Unpacker>(std::move(unpack))),
      cached_(ReadThroughCache(unpacker_, std::move(cache), BlockKind::kUnpacked)) {}

StatusOr<File> UnpackedFiles::Open(const File& packed, std::optional<uint64_t> size) const {
  const FileInfo& info = packed.info();
  std::string version;
  if (packed.is_local()) {
    HR_ASSIGN_OR_RETURN(const FileFacts facts, StatFile(info.path));
    version = absl::StrCat(facts.stamp, " ", info.path);
  } else {
    // Without a version, only this process can know that its copy is not stale.
    static const uint64_t process = Entropy();
    version = absl::StrCat(info.version.empty() ? absl::StrCat(process) : info.version, " ",
                           info.size.value_or(kFileEnd), " ", WithoutCredentials(info.path));
  }
  absl::StrAppend(&version, std::string(1, '\0'), recipe_);
  unpacker_->Add(version, packed);
  return packed.ReadBy(cached_, {info.path, size, std::move(version)});
}

}  // namespace headrace
