#include "headrace/io/file.h"

#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <map>

#include "headrace/base/blocking_read.h"
#include "headrace/base/host_limits.h"
#include "headrace/io/regular_file.h"

namespace headrace {
namespace {

// Reads start small, because a scan wants only a header at each place.
constexpr size_t kFirstReadBytes = 4 << 10;
constexpr size_t kReadBytesMax = 120 << 10;  // Below the size for which malloc maps fresh pages.

// Lanes that shuffle a mix read thousands of files at once, and a trainer needs descriptors too. So
// streams beyond this many open their file for each read.
uint64_t KeptFilesMax() { return std::min<uint64_t>(256, OpenFileLimit() / 4); }

StatusOr<RegularFile> OpenAsListed(FileInfo& info) {
  HR_ASSIGN_OR_RETURN(RegularFile file, RegularFile::Open(info.path, info.size));
  info.size = file.size();
  return file;
}

StatusOr<Buffer> ReadWithin(const RegularFile& file, ByteRange range) {
  const uint64_t end = std::min(range.end, file.size());
  const uint64_t start = std::min(range.start, end);
  return file.Read(start, end - start, HeapAllocator());
}

// Whether a read took longer than a copy from the page cache does.
bool SeemsFromDisk(Duration taken, size_t bytes) {
  return taken > std::chrono::microseconds(25) + std::chrono::nanoseconds(bytes);
}

// A disk answers many reads in the time of one, if it is given them together.
void Prefetch(std::span<const File::Ranges> files) {
  for (const auto& [file, ranges] : files) {
    if (!file.is_local()) continue;
    const StatusOr<RegularFile> opened = RegularFile::Open(file.info().path);
    if (!opened.ok()) continue;
    for (const auto& [start, end] : ranges) opened->Prefetch(start, end - start);
  }
}

class LocalStream final : public ByteStream {
 public:
  LocalStream(FileInfo info, uint64_t offset, uint64_t first_bytes, std::stop_token stop)
      : info_(std::move(info)),
        offset_(offset),
        read_bytes_(std::clamp(first_bytes, kFirstReadBytes, kReadBytesMax)),
        stop_(std::move(stop)),
        keeps_open_(streams().fetch_add(1) < KeptFilesMax()) {}
  LocalStream(const LocalStream&) = delete;
  ~LocalStream() override { --streams(); }

  StatusOr<Buffer> Next() override {
    if (stop_.stop_requested()) return Error(StatusCode::kCancelled, "cancelled");
    const BlockingRead blocking(info_.path);
    if (!file_) {
      HR_ASSIGN_OR_RETURN(file_, OpenAsListed(info_));
    }
    HR_ASSIGN_OR_RETURN(Buffer chunk, ReadWithin(*file_, {offset_, offset_ + read_bytes_}));
    offset_ += chunk.size();
    read_bytes_ = std::min(4 * read_bytes_, kReadBytesMax);
    if (!keeps_open_) file_.reset();
    return chunk;
  }

 private:
  static std::atomic<uint64_t>& streams() {
    static std::atomic<uint64_t> count = 0;
    return count;
  }

  FileInfo info_;
  uint64_t offset_;
  uint64_t read_bytes_;
  std::stop_token stop_;
  bool keeps_open_;
  std::optional<RegularFile> file_;
};

class UrlStream final : public ByteStream {
 public:
  UrlStream(FileInfo info, uint64_t offset, UrlReader::Chunks chunks, std::stop_token stop)
      : info_(std::move(info)),
        offset_(offset),
        chunks_(std::move(chunks)),
        stop_(std::move(stop)) {}

  StatusOr<Buffer> Next() override {
    const BlockingRead blocking(info_.path);
    while (!stop_.stop_requested()) {
      HR_ASSIGN_OR_RETURN(std::optional<Buffer> chunk, chunks_());
      if (!chunk) {
        if (offset_ == info_.size.value_or(offset_)) return Buffer();
        return Unavailable("it ended at byte ", offset_, ", but had ", *info_.size,
                           " when it was listed");
      }
      offset_ += chunk->size();
      if (chunk->size() > 0) return *std::move(chunk);
    }
    return Error(StatusCode::kCancelled, "cancelled");
  }

 private:
  FileInfo info_;
  uint64_t offset_;
  UrlReader::Chunks chunks_;
  std::stop_token stop_;
};

}  // namespace

File::File(FileInfo info, std::shared_ptr<const UrlReader> urls, std::stop_token stop)
    : info_(std::move(info)),
      urls_(info_.path.starts_with('/') ? nullptr : std::move(urls)),
      stop_(std::move(stop)) {}

File File::ReadBy(std::shared_ptr<const UrlReader> reader, FileInfo info) const {
  File file(std::move(info), nullptr, stop_);
  file.urls_ = std::move(reader);
  return file;
}

StatusOr<uint64_t> File::Size() {
  if (info_.size) return *info_.size;
  if (is_local()) {
    HR_ASSIGN_OR_RETURN(const FileFacts facts, StatFile(info_.path));
    return info_.size.emplace(facts.size);
  }
  HR_ASSIGN_OR_RETURN(const auto stream, Stream({0, kFileEnd}));
  for (uint64_t size = 0;;) {
    HR_ASSIGN_OR_RETURN(const Buffer chunk, stream->Next());
    if (chunk.size() == 0) return info_.size.emplace(size);
    size += chunk.size();
  }
}

StatusOr<uint64_t> File::Identity(uint64_t sampled_bytes) {
  constexpr uint64_t kBlocksMax = 16;
  constexpr uint64_t kBlockBytesMin = 4 << 10;
  HR_ASSIGN_OR_RETURN(const uint64_t size, Size());
  if (const std::string& version = info_.version; !version.empty()) {
    return XXH3_64bits_withSeed(version.data(), version.size(), size);
  }
  const uint64_t bytes = std::min(size, sampled_bytes);
  const uint64_t count =
      bytes == size ? 1 : std::clamp<uint64_t>(bytes / kBlockBytesMin, 2, kBlocksMax);
  const uint64_t block_bytes = bytes / count;
  std::vector<ByteRange> ranges;
  for (uint64_t block = 0; block < count; ++block) {
    const uint64_t start = (size - block_bytes) * block / std::max<uint64_t>(1, count - 1);
    ranges.push_back({start, start + block_bytes});
  }
  HR_ASSIGN_OR_RETURN(const std::vector<Buffer> blocks, ReadAt(ranges));
  uint64_t digest = size;
  for (const Buffer& block : blocks) {
    digest = XXH3_64bits_withSeed(block.data(), block.size(), digest);
  }
  return digest;
}

StatusOr<std::vector<Buffer>> File::ReadAt(std::span<const ByteRange> ranges) {
  const BlockingRead blocking(info_.path);
  if (urls_) return urls_->Read({{{&info_, ranges}}}, stop_);
  HR_ASSIGN_OR_RETURN(const RegularFile file, OpenAsListed(info_));
  std::vector<Buffer> buffers;
  for (const ByteRange& range : ranges) {
    HR_ASSIGN_OR_RETURN(buffers.emplace_back(), ReadWithin(file, range));
  }
  return buffers;
}

StatusOr<Buffer> File::ReadAt(ByteRange range) {
  HR_ASSIGN_OR_RETURN(std::vector<Buffer> buffers, ReadAt(std::span(&range, 1)));
  return std::move(buffers[0]);
}

StatusOr<std::unique_ptr<ByteStream>> File::Stream(ByteRange range, uint64_t first_bytes) const {
  if (is_local()) return std::make_unique<LocalStream>(info_, range.start, first_bytes, stop_);
  const BlockingRead blocking(info_.path);
  HR_ASSIGN_OR_RETURN(UrlReader::Chunks chunks, urls_->Stream(info_, range, first_bytes, stop_));
  return std::make_unique<UrlStream>(info_, range.start, std::move(chunks), stop_);
}

StatusOr<std::vector<Buffer>> File::ReadMany(std::span<Ranges> files) {
  struct Fetch {
    const File* first = nullptr;
    std::vector<UrlReader::Request> requests;
    std::vector<Buffer> fetched;
    size_t taken = 0;
  };
  std::map<const UrlReader*, Fetch> fetches;
  for (auto& [file, ranges] : files) {
    if (file.is_local()) continue;
    Fetch& fetch = fetches.try_emplace(file.urls_.get(), Fetch{&file}).first->second;
    fetch.requests.push_back({&file.info_, ranges});
  }
  for (auto& [urls, fetch] : fetches) {
    const BlockingRead blocking(fetch.first->info_.path);
    HR_ASSIGN_OR_RETURN(fetch.fetched, urls->Read(fetch.requests, fetch.first->stop_));
  }
  std::vector<Buffer> buffers;
  bool has_prefetched = false;
  for (auto& [file, ranges] : files) {
    if (file.is_local()) {
      const BlockingRead blocking(file.info_.path);
      HR_ASSIGN_OR_RETURN(const RegularFile opened, OpenAsListed(file.info_));
      for (const ByteRange& range : ranges) {
        const TimePoint start = Clock::now();
        HR_ASSIGN_OR_RETURN(buffers.emplace_back(), ReadWithin(opened, range));
        if (has_prefetched || !SeemsFromDisk(Clock::now() - start, buffers.back().size())) continue;
        Prefetch(files);
        has_prefetched = true;
      }
    } else {
      Fetch& fetch = fetches[file.urls_.get()];
      for (size_t left = ranges.size(); left > 0; --left) {
        buffers.push_back(std::move(fetch.fetched[fetch.taken++]));
      }
    }
  }
  return buffers;
}

}  // namespace headrace
