#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "headrace/io/file.h"

namespace headrace {

// Reads one file through a buffer, and through any filters, such as decompression. Offsets count
// the bytes that the last filter gives. Not thread-safe. After an error it may only be destroyed.
class ByteReader {
 public:
  using Filter = std::function<StatusOr<std::unique_ptr<ByteStream>>(std::unique_ptr<ByteStream>)>;

  // Opens nothing yet. A URL is not read ahead beyond `ahead_until`.
  explicit ByteReader(File file, uint64_t ahead_until = kFileEnd)
      : file_(std::move(file)), ahead_until_(ahead_until) {}

  // The next bytes: at least `count`, unless the file ends first. Valid until the next call of
  // Peek, Take, Seek or AddFilter. A caller that keeps asking for one more byte takes linear time.
  StatusOr<std::string_view> Peek(size_t count = 1) {
    if (held_.size() < count) HR_RETURN_IF_ERROR(Fill(count));
    return held_;
  }
  // Passes over bytes that Peek has shown.
  void Consume(size_t count) {
    held_.remove_prefix(count);
    offset_ += count;
  }
  // A copy of the next `count` bytes, or of fewer if the file ends first. It allocates them at
  // once, so check `count` against a limit.
  StatusOr<Buffer> Take(size_t count);
  // Moves forward. If the file ends first, offset() stays at its end.
  Status Seek(uint64_t offset);

  // From here on, reads what `filter` makes of the rest. Offsets start again at zero.
  Status AddFilter(const Filter& filter);

  // From here on, gives only `bytes`, as if they lay at `offset` and the file ended after them.
  void SetExcerpt(uint64_t offset, Buffer bytes);

  const FileInfo& file() const { return file_.info(); }
  const File& source() const { return file_; }
  uint64_t offset() const { return offset_; }
  // Whether Seek takes constant time.
  bool seekable() const { return !filtered_; }
  // How far the file itself has been read, for showing progress.
  uint64_t file_offset() const { return *file_offset_; }

 private:
  Status Open();
  // Empty at the end.
  StatusOr<Buffer> NextChunk();
  Status Fill(size_t count);

  File file_;
  uint64_t ahead_until_;
  std::unique_ptr<uint64_t> file_offset_ = std::make_unique<uint64_t>();  // The stream adds to it.
  std::unique_ptr<ByteStream> stream_;                                    // Null until it is read.
  bool filtered_ = false;
  bool ended_ = false;
  uint64_t offset_ = 0;
  Buffer buffer_;
  std::string_view held_;  // In buffer_, which may have room after it.
};

}  // namespace headrace
