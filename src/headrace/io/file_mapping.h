// Local files as read-only memory, under a MappingGuard.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "headrace/io/file.h"
#include "headrace/io/mapping_guard.h"

namespace headrace {

// Holds no descriptor. Thread-safe. Copy what you need: bytes that outlive a Check are not checked.
class FileMapping {
 public:
  // A DataError if the file has another size than `info` says.
  static StatusOr<std::shared_ptr<const FileMapping>> Open(const FileInfo& info);

  // Read it between MappingGuard::Arm and Check. Any of its bytes may turn to zero meanwhile.
  std::string_view view() const { return memory_.view(); }
  Status Check() const { return guard_->Check(); }

 private:
  FileMapping(Buffer memory, std::unique_ptr<const MappingGuard> guard)
      : memory_(std::move(memory)), guard_(std::move(guard)) {}

  Buffer memory_;
  std::unique_ptr<const MappingGuard> guard_;  // Goes before the memory does.
};

// Keeps the mappings of numbered files from one read to the next. Thread-safe.
//
// A process keeps at most kKeptMax in all, a quarter of Linux's usual vm.max_map_count, and four
// times its memory in bytes, which bounds its page tables. Any further file is mapped for each use.
// Nothing is evicted, since a shuffle would only replace one mapping with another.
class KeptMappings {
 public:
  static constexpr uint64_t kKeptMax = 16'384;

  explicit KeptMappings(size_t files) : kept_(files) {}
  KeptMappings(const KeptMappings&) = delete;
  ~KeptMappings();

  // Release the result after each use. A number must always stand for the same file.
  StatusOr<std::shared_ptr<const FileMapping>> Get(size_t number, const FileInfo& info) const;

 private:
  // Each is set once, and owned.
  mutable std::vector<std::atomic<const std::shared_ptr<const FileMapping>*>> kept_;
};

}  // namespace headrace
