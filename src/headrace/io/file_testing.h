// A file in memory, for the tests and fuzzers of the readers.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "headrace/io/file.h"

namespace headrace {

// Has the same content at every URL, and streams it in chunks of one size. Not thread-safe.
class MemoryFile final : public UrlReader {
 public:
  MemoryFile(std::string_view content, size_t chunk_bytes, uint64_t seek_cost_bytes = 0)
      : content_(content), chunk_bytes_(chunk_bytes), seek_cost_bytes_(seek_cost_bytes) {}

  // The result borrows this object.
  File Open(FileInfo info = {}) const {
    return File(std::move(info), {this, [](const UrlReader*) {}});
  }

  StatusOr<std::vector<Buffer>> Read(std::span<const Request> requests,
                                     const std::stop_token&) const override {
    std::vector<Buffer> buffers;
    for (const Request& request : requests) {
      for (const auto& [start, end] : request.ranges) buffers.push_back(Copy(start, end - start));
    }
    return buffers;
  }
  StatusOr<Chunks> Stream(const FileInfo&, ByteRange range, uint64_t,
                          const std::stop_token&) const override {
    return Chunks([this, offset = range.start]() mutable {
      const Buffer chunk = Copy(offset, chunk_bytes_);
      offset += chunk.size();
      return chunk.size() > 0 ? std::optional(chunk) : std::nullopt;
    });
  }
  uint64_t SeekCostBytes() const override { return seek_cost_bytes_; }

  uint64_t size() const { return content_.size(); }
  uint64_t bytes_read() const { return bytes_read_; }

 private:
  // Each result is an allocation of its own, so that AddressSanitizer sees a read past its end.
  Buffer Copy(uint64_t offset, uint64_t count) const {
    Buffer bytes = Buffer::Adopt(content_.substr(std::min(offset, size()), count));
    bytes_read_ += bytes.size();
    return bytes;
  }

  std::string content_;
  size_t chunk_bytes_;
  uint64_t seek_cost_bytes_;
  mutable uint64_t bytes_read_ = 0;
};

}  // namespace headrace
