// The one way in which sources read a data file, whether it is on disk or at a URL.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "headrace/base/buffer.h"

namespace headrace {

// An offset after the end of any file.
inline constexpr uint64_t kFileEnd = UINT64_MAX;

// What a listing said about a file. A read that finds another size or version is an error.
struct FileInfo {
  std::string path;
  std::optional<uint64_t> size;
  std::string version;  // Of a URL, if its storage tells one.
  // The version as the server's replies spell it, once a read has seen one. Later reads expect it.
  std::string served_version;
};

struct ByteRange {
  uint64_t start = 0;
  uint64_t end = 0;  // Exclusive.
};

// Bytes in order. Not thread-safe.
class ByteStream {
 public:
  virtual ~ByteStream() = default;
  // Empty at the end, and never because something went wrong.
  virtual StatusOr<Buffer> Next() = 0;
};

// Ranged reads of URLs, with retries and version checks. The Python package implements it on
// fsspec. Thread-safe. No error is a DataError, so none is taken for damage in the file.
class UrlReader {
 public:
  struct Request {
    FileInfo* file;  // Read fills in its `served_version`.
    std::span<const ByteRange> ranges;
  };

  virtual ~UrlReader() = default;
  // One buffer for each range of each request. They are fetched concurrently.
  virtual StatusOr<std::vector<Buffer>> Read(std::span<const Request> requests,
                                             const std::stop_token& stop) const = 0;
  // See File::Stream. A chunk is empty while the stream still waits, and absent at the end.
  using Chunks = std::function<StatusOr<std::optional<Buffer>>()>;
  virtual StatusOr<Chunks> Stream(const FileInfo& file, ByteRange range, uint64_t first_bytes,
                                  const std::stop_token& stop) const = 0;
  // What a cache must know of each file before it fetches any of it.
  struct Facts {
    std::optional<uint64_t> size;
    std::string version;        // Empty if the storage tells none.
    bool has_ranges = true;     // Otherwise each read starts at the file's first byte.
    bool took_request = false;  // Whether these are worth remembering.
  };
  virtual StatusOr<std::vector<Facts>> Examine(std::span<const FileInfo> files,
                                               const std::stop_token& /*stop*/) const {
    return std::vector<Facts>(files.size());
  }
  // Reading on by this many bytes costs about as much as a new request.
  virtual uint64_t SeekCostBytes() const { return 4 << 20; }
};

// A file's name and the means to read it. It holds nothing open, and is cheap to copy. Not
// thread-safe: give each thread a copy.
class File {
 public:
  // Without `urls`, and for an absolute path, it is a file on this machine.
  explicit File(FileInfo info, std::shared_ptr<const UrlReader> urls = nullptr,
                std::stop_token stop = {});

  // A file that `reader` reads even if its path is local, and that is cancelled as this one is.
  File ReadBy(std::shared_ptr<const UrlReader> reader, FileInfo info) const;

  const FileInfo& info() const { return info_; }
  bool is_local() const { return !urls_; }
  const std::shared_ptr<const UrlReader>& urls() const { return urls_; }
  // The same file, whose reads `stop` cancels.
  File WithStop(std::stop_token stop) const {
    File file = *this;
    file.stop_ = std::move(stop);
    return file;
  }
  // Another file of the same storage, about which nothing is known.
  File Sibling(std::string path) const {
    File file = *this;
    file.info_ = {std::move(path)};
    return file;
  }
  Status CheckCancelled() const {
    return stop_.stop_requested() ? Error(StatusCode::kCancelled, "cancelled") : Status();
  }

  // Reads a URL to its end if the listing gave no size.
  StatusOr<uint64_t> Size();
  // A digest that changes when the file does: of its size and its version or, if it has none, of
  // `sampled_bytes` in blocks from its first byte to its last. A local copy has the same digest.
  // Loader states hold those of local files, so the rule is part of their format.
  StatusOr<uint64_t> Identity(uint64_t sampled_bytes);
  // The bytes of each range. A buffer is short only where the file ends.
  StatusOr<std::vector<Buffer>> ReadAt(std::span<const ByteRange> ranges);
  StatusOr<Buffer> ReadAt(ByteRange range);
  // The bytes from `range.start` to the file's end. A URL is read ahead up to `range.end`, and
  // from there on demand. Reads grow, starting at `first_bytes` or at a size that suits a header.
  StatusOr<std::unique_ptr<ByteStream>> Stream(ByteRange range, uint64_t first_bytes = 0) const;
  // Reading on by this many bytes costs about as much as a new stream.
  uint64_t SeekCostBytes() const { return urls_ ? urls_->SeekCostBytes() : 32 << 10; }

  // As ReadAt, for many files, whose URLs are fetched concurrently if they share a UrlReader. The
  // result has the buffers of the first file, then those of the second, and so on.
  struct Ranges;
  static StatusOr<std::vector<Buffer>> ReadMany(std::span<Ranges> files);

 private:
  FileInfo info_;
  std::shared_ptr<const UrlReader> urls_;
  std::stop_token stop_;
};

struct File::Ranges {
  File file;
  std::vector<ByteRange> ranges;
};

}  // namespace headrace
