#include "headrace/io/cached_reader.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "headrace/base/log.h"
#include "headrace/io/block_fetcher.h"
#include "headrace/io/url.h"

namespace headrace {
namespace {

constexpr uint64_t kFirstHitBytes = 4 << 10;
constexpr uint64_t kHitBytesMax = 120 << 10;  // Below the size for which malloc maps fresh pages.
constexpr uint64_t kWindowBytesMax = 32 * kCacheBlockBytes;
constexpr uint64_t kGapBlocksMax = 4096;
constexpr size_t kExaminedMax = 1 << 20;

// The parameters of a kind of signed URL. One that ends in a dash stands for all that start so.
struct Signature {
  std::vector<std::string> required;
  std::vector<std::string> others;
};

const std::vector<Signature>& Signatures() {
  static const auto* const signatures =
      new std::vector<Signature>{{{"x-amz-signature"}, {"x-amz-"}},
                                 {{"x-goog-signature"}, {"x-goog-"}},
                                 {{"signature", "expires"},
                                  {"awsaccesskeyid", "googleaccessid", "keyname", "key-pair-id",
                                   "ossaccesskeyid", "policy", "x-amz-security-token"}},
                                 {{"signature", "policy"}, {"key-pair-id"}},
                                 {{"sig", "sv"},
                                  {"se", "si", "sip", "ske", "skoid", "sks", "skt", "sktid", "skv",
                                   "sp", "spr", "sr", "srt", "ss", "st"}}};
  return *signatures;
}

bool IsParameter(const std::string& parameter, const std::string& name) {
  return absl::StartsWithIgnoreCase(parameter, name.ends_with('-') ? name : name + "=");
}

class CachedReader final : public UrlReader, public std::enable_shared_from_this<CachedReader> {
 public:
  CachedReader(std::shared_ptr<const UrlReader> storage, std::shared_ptr<DiskCache> cache,
               BlockKind kind)
      : storage_(std::move(storage)), cache_(std::move(cache)), kind_(kind) {}

  StatusOr<std::vector<Buffer>> Read(std::span<const Request> requests,
                                     const std::stop_token& stop) const override {
    std::vector<FileInfo> listed;
    for (const Request& request : requests) listed.push_back(*request.file);
    HR_ASSIGN_OR_RETURN(std::vector<CachedFile> files, Identify(std::move(listed), stop));
    std::vector<CachedRead> reads;
    std::vector<Request> unversioned;
    for (size_t i = 0; i < requests.size(); ++i) {
      if (files[i].info.version.empty()) {
        unversioned.push_back(requests[i]);
        continue;
      }
      for (const ByteRange& range : requests[i].ranges) reads.push_back({&files[i], range});
    }
    HR_RETURN_IF_ERROR(Serve(reads, stop));
    std::vector<Buffer> fetched;
    if (!unversioned.empty()) {
      HR_ASSIGN_OR_RETURN(fetched, storage_->Read(unversioned, stop));
    }
    std::vector<Buffer> buffers;
    auto next_read = reads.begin();
    auto next_fetched = fetched.begin();
    for (size_t i = 0; i < requests.size(); ++i) {
      for (size_t left = requests[i].ranges.size(); left > 0; --left) {
        HR_ASSIGN_OR_RETURN(buffers.emplace_back(), files[i].info.version.empty()
                                                        ? StatusOr<Buffer>(*next_fetched++)
                                                        : (next_read++)->Join());
      }
    }
    return buffers;
  }

  StatusOr<Chunks> Stream(const FileInfo& listed, ByteRange range, uint64_t first_bytes,
                          const std::stop_token& stop) const override {
    HR_ASSIGN_OR_RETURN(std::vector<CachedFile> files, Identify({listed}, stop));
    if (files[0].info.version.empty()) return storage_->Stream(listed, range, first_bytes, stop);
    const auto stream = std::make_shared<CachedStream>(shared_from_this(), std::move(files[0]),
                                                       range, first_bytes, stop);
    return Chunks([stream] { return stream->Next(); });
  }

  // Each file is examined once, since that may take a request.
  StatusOr<std::vector<Facts>> Examine(std::span<const FileInfo> files,
                                       const std::stop_token& stop) const override {
    std::vector<Facts> facts(files.size());
    std::vector<FileInfo> unknown;
    std::vector<size_t> places;
    const auto name = [](const FileInfo& file) { return file.version + '\0' + file.path; };
    std::unique_lock lock(mutex_);
    for (size_t i = 0; i < files.size(); ++i) {
      if (const auto found = examined_.find(name(files[i])); found != examined_.end()) {
        facts[i] = found->second;
      } else {
        unknown.push_back(files[i]);
        places.push_back(i);
      }
    }
    if (unknown.empty()) return facts;
    lock.unlock();
    HR_ASSIGN_OR_RETURN(const std::vector<Facts> found, storage_->Examine(unknown, stop));
    lock.lock();
    if (examined_.size() > kExaminedMax) examined_.clear();
    for (size_t i = 0; i < unknown.size(); ++i) {
      facts[places[i]] = found[i];
      if (found[i].took_request) examined_.emplace(name(unknown[i]), found[i]);
    }
    return facts;
  }

  uint64_t SeekCostBytes() const override { return storage_->SeekCostBytes(); }

 private:
  // Reads ahead only at a miss, so a stream that its reader has put aside holds no claim.
  class CachedStream {
   public:
    CachedStream(std::shared_ptr<const CachedReader> reader, CachedFile file, ByteRange range,
                 uint64_t first_bytes, std::stop_token stop)
        : reader_(std::move(reader)),
          file_(std::move(file)),
          offset_(range.start),
          ahead_until_(range.end),
          chunk_bytes_(std::clamp(first_bytes, kFirstHitBytes, kHitBytesMax)),
          window_bytes_(first_bytes > 0 ? 4 * kCacheBlockBytes : 1),
          stop_(std::move(stop)) {}

    StatusOr<std::optional<Buffer>> Next() {
      if (offset_ >= gap_end_) gap_ = nullptr;
      if (!gap_) {
        const uint64_t block_end = (offset_ / kCacheBlockBytes + 1) * kCacheBlockBytes;
        CachedRead read{.file = &file_,
                        .rest = {offset_, std::min(offset_ + chunk_bytes_, block_end)},
                        .ahead_until = std::min(offset_ + window_bytes_, ahead_until_),
                        .may_decline = true};
        HR_RETURN_IF_ERROR(reader_->Serve({&read, 1}, stop_));
        if (!read.is_declined) {
          HR_ASSIGN_OR_RETURN(Buffer chunk, read.Join());
          offset_ += chunk.size();
          chunk_bytes_ = std::min(4 * chunk_bytes_, kHitBytesMax);
          if (offset_ == block_end) {
            window_bytes_ = std::clamp(4 * window_bytes_, 4 * kCacheBlockBytes, kWindowBytesMax);
          }
          return chunk.size() > 0 ? std::optional(std::move(chunk)) : std::nullopt;
        }
        HR_RETURN_IF_ERROR(OpenGap());
      }
      HR_ASSIGN_OR_RETURN(std::optional<Buffer> chunk, gap_());
      if (chunk) offset_ += chunk->size();
      return chunk;
    }

   private:
    // The cache is full, so the storage gives all up to the next block that it has.
    Status OpenGap() {
      gap_end_ = kFileEnd;
      if (*file_.has_ranges) {
        const uint64_t end = std::min(file_.info.size.value_or(kFileEnd), ahead_until_);
        uint64_t number = offset_ / kCacheBlockBytes + 1;
        for (const uint64_t last = number + kGapBlocksMax;
             number < last && number * kCacheBlockBytes < end &&
             !reader_->cache_->Exists(file_.key.Block(number));) {
          ++number;
        }
        gap_end_ = number * kCacheBlockBytes;
      }
      const ByteRange range{offset_, std::min(gap_end_, ahead_until_)};
      HR_ASSIGN_OR_RETURN(
          gap_, reader_->storage_->Stream(file_.info, range,
                                          window_bytes_ > 1 ? kCacheBlockBytes : 0, stop_));
      return {};
    }

    std::shared_ptr<const CachedReader> reader_;
    CachedFile file_;
    uint64_t offset_;
    uint64_t ahead_until_;
    uint64_t chunk_bytes_;
    uint64_t window_bytes_;  // How much a miss fetches.
    std::stop_token stop_;
    Chunks gap_;
    uint64_t gap_end_ = 0;
  };

  // The storage is asked for the versions that the listing did not tell. Some may stay empty.
  StatusOr<std::vector<CachedFile>> Identify(std::vector<FileInfo> listed,
                                             const std::stop_token& stop) const {
    std::vector<FileInfo> untold;
    std::ranges::copy_if(listed, std::back_inserter(untold),
                         [](const FileInfo& file) { return file.version.empty(); });
    HR_ASSIGN_OR_RETURN(const std::vector<Facts> facts, Examine(untold, stop));
    std::vector<CachedFile> files;
    for (auto told = facts.begin(); FileInfo& info : listed) {
      CachedFile& file = files.emplace_back(CachedFile{std::move(info)});
      if (kind_ == BlockKind::kUnpacked) {
        file.key = BlockKey::ForFile(kind_, file.info.version, "");
        continue;
      }
      if (file.info.version.empty()) {
        file.info.version = told->version;
        if (!file.info.size) file.info.size = told->size;
        file.has_ranges = (told++)->has_ranges;
      }
      if (file.info.version.empty() && file.info.size != 0 && !has_warned_.exchange(true)) {
        Log(LogLevel::kWarning,
            RedactUrl(file.info.path) +
                " is not cached, since its storage tells no version (such as "
                "an ETag or a time of change) that would show a copy to be stale");
      }
      file.key = BlockKey::ForFile(
          kind_, WithoutCredentials(file.info.path),
          absl::StrCat(file.info.size.value_or(kFileEnd), " ", file.info.version));
    }
    return files;
  }

  Status Serve(std::span<CachedRead> reads, const std::stop_token& stop) const {
    const BlockFetcher::Examine examine = [&](std::span<CachedFile* const> files) -> Status {
      std::vector<FileInfo> infos;
      for (const CachedFile* file : files) infos.push_back(file->info);
      HR_ASSIGN_OR_RETURN(const std::vector<Facts> facts, Examine(infos, stop));
      for (size_t i = 0; i < files.size(); ++i) files[i]->has_ranges = facts[i].has_ranges;
      return {};
    };
    return BlockFetcher(*storage_, *cache_, examine, stop).Serve(reads);
  }

  const std::shared_ptr<const UrlReader> storage_;
  const std::shared_ptr<DiskCache> cache_;
  const BlockKind kind_;
  mutable std::atomic<bool> has_warned_ = false;
  mutable std::mutex mutex_;
  mutable std::unordered_map<std::string, Facts> examined_;  // Guarded by `mutex_`.
};

}  // namespace

std::shared_ptr<const UrlReader> ReadThroughCache(std::shared_ptr<const UrlReader> storage,
                                                  std::shared_ptr<DiskCache> cache,
                                                  BlockKind kind) {
  return std::make_shared<CachedReader>(std::move(storage), std::move(cache), kind);
}

std::string WithoutCredentials(std::string_view url) {
  std::string plain(UrlPrefix(url).value_or(""));
  url.remove_prefix(plain.size());
  if (const size_t at = url_internal::FindUserEnd(url); at != std::string_view::npos) {
    plain += url.substr(0, std::min(at, url.find(':')));
    url.remove_prefix(at);
  }
  const size_t mark = url.find('?');
  plain += url.substr(0, mark);
  if (mark == std::string_view::npos) return plain;
  std::vector<std::string> parameters = absl::StrSplit(Piece(url.substr(mark + 1)), '&');
  const auto is_given = [&](const std::string& name) {
    return std::ranges::any_of(parameters,
                               [&](const auto& each) { return IsParameter(each, name); });
  };
  for (const auto& [required, others] : Signatures()) {
    if (!std::ranges::all_of(required, is_given)) continue;
    for (const auto* names : {&required, &others}) {
      for (const std::string& name : *names) {
        std::erase_if(parameters, [&](const auto& each) { return IsParameter(each, name); });
      }
    }
  }
  return parameters.empty() ? plain : absl::StrCat(plain, "?", absl::StrJoin(parameters, "&"));
}

}  // namespace headrace
