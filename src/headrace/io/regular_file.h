// Files on this machine. Errors name the path.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "headrace/base/buffer.h"
#include "headrace/base/file_descriptor.h"

namespace headrace {

// Reads a whole regular file of at most `bytes_max` bytes.
StatusOr<Buffer> ReadFile(const std::string& path, size_t bytes_max,
                          Allocator& allocator = HeapAllocator());

// Whether `path` still leads to that open file.
bool IsFileAt(const FileDescriptor& file, const std::string& path);

// An open file. Renaming or deleting its path does not affect it.
class RegularFile {
 public:
  // A DataError if it has another size than `listed_size`.
  static StatusOr<RegularFile> Open(const std::string& path,
                                    std::optional<uint64_t> listed_size = {});

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }
  bool IsStillThere() const { return IsFileAt(descriptor_, path_); }

  StatusOr<Buffer> ReadAll(size_t bytes_max, Allocator& allocator = HeapAllocator()) const;
  // A DataError if the file ends first.
  StatusOr<Buffer> Read(uint64_t offset, size_t size, Allocator& allocator) const;
  // Has the kernel begin to read these bytes.
  void Prefetch(uint64_t offset, size_t size) const;
  // A read-only mapping of the whole file, as a frozen buffer. FileMapping makes it safe to read.
  StatusOr<Buffer> Map() const;

 private:
  RegularFile(std::string path, FileDescriptor descriptor, uint64_t size)
      : path_(std::move(path)), descriptor_(std::move(descriptor)), size_(size) {}

  std::string path_;
  FileDescriptor descriptor_;
  uint64_t size_;
};

struct FileFacts {
  uint64_t size = 0;
  uint64_t stamp = 0;  // Changes whenever the file does, and means nothing on another host.
  uint64_t modified_ns = 0;
};
// Fails unless it is a regular file.
StatusOr<FileFacts> StatFile(const std::string& path);

}  // namespace headrace
