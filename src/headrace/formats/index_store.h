// Finds a file's index beside it or in the cache folder, or else builds it.
#pragma once

#include <optional>
#include <string>

#include "headrace/formats/index_builder.h"

namespace headrace {

// The index of one file, as it is now. It borrows `format`, which has passed CheckFormat.
class IndexStore {
 public:
  // Reads a few bytes of the file, unless it is a URL with a version.
  static StatusOr<IndexStore> For(const v1::Format& format, File file,
                                  const std::string& cache_folder);

  // None if no stored index fits the file. Only its header is checked, unless `verifies`.
  std::optional<RecordIndex> Find(bool verifies = false);
  // Builds the index into the cache folder, unless another process does so first. Where that folder
  // cannot be written, the index stays in memory.
  StatusOr<RecordIndex> Build(ThreadPool& threads, ScanProgress& progress);
  // For a local file. It leaves an index that is there and is sound.
  StatusOr<RecordIndex> BuildBeside(ThreadPool& threads, ScanProgress& progress);

  uint64_t file_size() const { return described_.size; }

 private:
  IndexStore(const v1::Format& format, File file) : format_(&format), file_(std::move(file)) {}

  std::optional<RecordIndex> FindCached(bool verifies) const;
  std::optional<RecordIndex> FindBeside(bool verifies);
  StatusOr<RecordIndex> Scan(ThreadPool& threads, ScanProgress& progress);

  const v1::Format* format_;
  File file_;
  IndexedFile described_;
  uint64_t stamp_ = 0;  // Of a local file. See FileFacts.
  uint64_t key_ = 0;
  std::string folder_;
  std::string cached_path_;
};

// Removes the indexes in the cache folder that nothing has read for 30 days. It looks once a day.
void RemoveUnusedIndexes(const std::string& cache_folder);

}  // namespace headrace
