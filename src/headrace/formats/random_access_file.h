// Reads the records of one file by their numbers.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "headrace/formats/index_store.h"
#include "headrace/formats/record_file.h"

namespace headrace {

// Holds no descriptor. Thread-safe. Each `file` that is passed to it is the same one.
class RandomAccessFile {
 public:
  // Borrows `format`, which has passed CheckFormat.
  RandomAccessFile(const v1::Format& format, bool is_unpacked)
      : format_(format), is_unpacked_(is_unpacked) {}

  // Whether places count the bytes of the unpacked file, from which they must be fetched.
  bool is_unpacked() const { return is_unpacked_; }

  // Whether Find is likely to be quick.
  bool has_index() const;
  // The places of `numbers`, which ascend. It finds or builds the index, and does so again if that
  // is damaged or the file has changed. The file must have `records`.
  StatusOr<std::vector<RecordPlace>> Find(const File& file, uint64_t records,
                                          std::span<const uint64_t> numbers,
                                          const std::string& cache_folder, ThreadPool& threads);

  // Whether Read takes the record's bytes. A larger one is streamed, so that the format can refuse
  // it, or pass over parts of it, before they are in memory. But streaming a compressed file starts
  // at its first byte, so there only a record beyond the format's limit is.
  bool IsFetched(const RecordPlace& place) const {
    const uint64_t bytes = place.end - place.start.offset;
    return bytes <= (4 << 20) || (is_unpacked_ && bytes <= format_.limits().record_bytes());
  }
  // `fetched` has the bytes of each place that IsFetched. The records that it returns may be bad;
  // its own error is of the whole file. `builder` is for RecordReader::CollectInto.
  StatusOr<std::vector<StatusOr<Element>>> Read(const File& file,
                                                std::span<const RecordPlace> places,
                                                std::span<Buffer> fetched,
                                                ColumnBuilder* builder = nullptr);

 private:
  using IndexPtr = std::shared_ptr<const RecordIndex>;

  // `damaged` is the index that is not to be used again, if there is one.
  StatusOr<IndexPtr> OpenIndex(const File& file, const IndexPtr& damaged,
                               const std::string& cache_folder, ThreadPool& threads);
  StatusOr<std::unique_ptr<RecordFile>> TakeReader(const File& file);

  const v1::Format& format_;
  const bool is_unpacked_;
  std::timed_mutex opening_;  // Held while the index is found or built.
  mutable std::mutex mutex_;
  IndexPtr index_;      // Guarded by mutex_.
  uint64_t stamp_ = 0;  // Guarded by mutex_. The file's, when index_ was opened.
  // Guarded by mutex_. They have read the file's start, such as a CSV header, and are idle.
  std::vector<std::unique_ptr<RecordFile>> readers_;
};

}  // namespace headrace
