#include "headrace/io/disk_cache.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "absl/strings/escaping.h"
#include "headrace/base/blocking_read.h"
#include "headrace/base/random.h"
#include "headrace/io/cached_reader.h"
#include "headrace/io/file_testing.h"
#include "headrace/io/unpacked_files.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

std::string RandomContent(uint64_t seed, size_t size) {
  Random random(seed);
  std::string content(size, '\0');
  for (char& byte : content) byte = static_cast<char>(random.Next());
  return content;
}

// One content at every URL, for any number of threads.
class SharedStorage final : public UrlReader {
 public:
  SharedStorage(std::string_view content, bool has_ranges)
      : file_(content, 300'000), has_ranges_(has_ranges) {}

  StatusOr<std::vector<Buffer>> Read(std::span<const Request> requests,
                                     const std::stop_token& stop) const override {
    const std::lock_guard lock(mutex_);
    return file_.Read(requests, stop);
  }
  StatusOr<Chunks> Stream(const FileInfo& file, ByteRange range, uint64_t,
                          const std::stop_token& stop) const override {
    return Chunks([this, chunks = *file_.Stream(file, range, 0, stop)] {
      const std::lock_guard lock(mutex_);
      return chunks();
    });
  }
  StatusOr<std::vector<Facts>> Examine(std::span<const FileInfo> files,
                                       const std::stop_token&) const override {
    return std::vector(files.size(), Facts{.has_ranges = has_ranges_});
  }
  uint64_t bytes_read() const { return file_.bytes_read(); }

 private:
  mutable std::mutex mutex_;
  MemoryFile file_;
  bool has_ranges_;
};

class DiskCacheTest : public testing::Test {
 protected:
  ~DiskCacheTest() override { fs::remove_all(folder_); }

  std::shared_ptr<DiskCache> Open(uint64_t bytes_max = 0, uint64_t dataset = 1) const {
    return std::make_shared<DiskCache>(CacheOptions::For(folder_, bytes_max), dataset);
  }

  uint64_t UsedBytes() const {
    uint64_t bytes = 0;
    for (const auto& entry : fs::recursive_directory_iterator(folder_)) {
      if (BlockName::Parse(entry.path().filename().native())) bytes += entry.file_size();
    }
    return bytes;
  }

  const std::string folder_ = absl::StrCat(testing::TempDir(), "cache-", Entropy());
};

void ExpectRandomReadsOf(std::string_view content, File file, uint64_t seed) {
  Random random(seed);
  const auto place = [&] {
    const uint64_t offset = random.Below(content.size() + 2);
    return random.Below(3) > 0 ? offset : offset / kCacheBlockBytes * kCacheBlockBytes;
  };
  for (int round = 0; round < 4; ++round) {
    std::vector<ByteRange> ranges(random.Below(5));
    for (ByteRange& range : ranges) {
      range.start = place();
      range.end = range.start + (place() >> random.Below(20));
    }
    const std::vector<Buffer> buffers = file.ReadAt(ranges).value();
    ASSERT_EQ(buffers.size(), ranges.size());
    for (size_t i = 0; const auto [start, end] : ranges) {
      ASSERT_TRUE(buffers[i++].view() ==
                  content.substr(std::min(start, content.size()), end - start));
    }
  }
  const uint64_t start = seed % 2 ? 0 : std::min(place(), content.size());
  const std::unique_ptr<ByteStream> stream = file.Stream({start, place()}).value();
  std::string streamed;
  for (Buffer chunk; (chunk = stream->Next().value()).size() > 0;) streamed += chunk.view();
  ASSERT_TRUE(streamed == content.substr(start));
}

TEST_F(DiskCacheTest, ThreadsReadWhatTheStorageHasWithinTheLimit) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    fs::remove_all(folder_);
    Random random(seed);
    const std::string content = RandomContent(
        seed, random.Below(4) * kCacheBlockBytes + random.Below(2) * random.Below(9000));
    const auto storage = std::make_shared<SharedStorage>(content, random.Below(2));
    const uint64_t limit = random.Below(2) * random.Below(3 * kCacheBlockBytes);
    const auto size = random.Below(2) ? std::optional(content.size()) : std::nullopt;
    const File file({"s3://b/a", size, "etag:1"}, ReadThroughCache(storage, Open(limit)));
    {
      std::vector<std::jthread> threads(3);
      for (int i = 0; i < 3; ++i) {
        threads[i] = std::jthread(ExpectRandomReadsOf, content, file, 3 * seed + i);
      }
    }
    if (limit > 0) {
      EXPECT_LE(fs::exists(folder_) ? UsedBytes() : 0, limit);
    } else if (size) {
      EXPECT_EQ(storage->bytes_read(), content.size());
    }
  }
}

TEST_F(DiskCacheTest, AWaitForAnothersClaimCanBeCancelled) {
  const auto cache = Open();
  const BlockKey key = BlockKey::ForFile(BlockKind::kRemote, "s3://b/a", "3 etag:1").Block(0);
  CacheLedger other = cache->OpenLedger().value();
  ASSERT_TRUE(other.TryClaim(key.name.low).value());
  const auto storage = std::make_shared<SharedStorage>("abc", true);
  std::jthread reader([&](const std::stop_token& stop) {
    File file({"s3://b/a", 3, "etag:1"}, ReadThroughCache(storage, cache), stop);
    EXPECT_EQ(file.ReadAt({0, 3}).status().code(), StatusCode::kCancelled);
  });
  while (!BlockingRead::Longest()) std::this_thread::yield();
}

TEST_F(DiskCacheTest, ReadsABlockOfVersion1) {
  const std::string path = absl::StrCat(folder_, "/blocks-v1-", ::geteuid(),
                                        "/f6/f61c858cd7af7c6d9d30f2b9b747a0327c8b263c1b3c5ebd");
  fs::create_directories(fs::path(path).parent_path());
  std::ofstream(path) << absl::HexStringToBytes(
      "4852424c4f434b7201000000000000006162638920dad6257e6edb");
  const auto storage = std::make_shared<SharedStorage>("???", true);
  File file({"s3://b/a", 3, "etag:1"}, ReadThroughCache(storage, Open()));
  EXPECT_EQ(file.ReadAt({0, 9}).value().view(), "abc");
}

// Unpacks a file by dropping its first byte.
Status DropOne(ByteReader& bytes) {
  HR_RETURN_IF_ERROR(bytes.Seek(1));
  return bytes.AddFilter([](std::unique_ptr<ByteStream> rest) { return rest; });
}

TEST_F(DiskCacheTest, UnpackedFilesTakeTheRoomOfRemoteOnesButNotEachOthers) {
  const std::string content = RandomContent(0, 2 * kCacheBlockBytes);
  const auto storage = std::make_shared<SharedStorage>(content, true);
  const auto cache = Open(3 * kCacheBlockBytes);
  const auto packed = [&](const char* url) {
    return File({url, content.size(), "etag:1"}, ReadThroughCache(storage, cache));
  };
  const UnpackedFiles files(cache, "drop", DropOne);
  const File first = files.Open(packed("s3://b/a"), content.size() - 1).value();
  ExpectRandomReadsOf(std::string_view(content).substr(1), first, 1);
  const Status refused = files.Open(packed("s3://b/b"), std::nullopt)->Size().status();
  EXPECT_EQ(refused.code(), StatusCode::kResourceExhausted);
  EXPECT_THAT(Message(refused), HasSubstr("s3://b/b cannot be unpacked"));
  const uint64_t before = storage->bytes_read();
  ExpectRandomReadsOf(std::string_view(content).substr(1), first, 3);
  EXPECT_EQ(storage->bytes_read(), before);
}

TEST_F(DiskCacheTest, AnUnpackedFileMustHaveItsSize) {
  const MemoryFile storage("abcd", 2);
  for (const uint64_t size : {2, 4}) {
    const UnpackedFiles files(Open(), "drop", DropOne);
    EXPECT_THAT(
        Message(files.Open(storage.Open({"s3://b/a", 4, "v"}), size)->ReadAt({0, 1}).status()),
        HasSubstr("s3://b/a: it does not unpack to the"));
  }
}

TEST(WithoutCredentials, KeepsWhatMayChooseTheFile) {
  EXPECT_EQ(WithoutCredentials("https://me:pw@h/a?id=1&token=t"), "https://me@h/a?id=1&token=t");
  EXPECT_EQ(WithoutCredentials("https://h/a?X-Amz-Date=1&versionId=2&X-Amz-Signature=3"),
            "https://h/a?versionId=2");
  EXPECT_EQ(WithoutCredentials("https://h/a?Policy=1&Signature=2&Key-Pair-Id=3"), "https://h/a");
  EXPECT_EQ(WithoutCredentials("https://h/a?sig=1&st=2"), "https://h/a?sig=1&st=2");
  EXPECT_EQ(WithoutCredentials("hf://datasets/o/n@main/a"), "hf://datasets/o/n@main/a");
}

}  // namespace
}  // namespace headrace
