// Indexes all files of a source, for Python and C++ alike. Which sources get an index by default
// decides their batches, so that rule is part of the format of loader states.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/formats/record_reader.h"

namespace headrace {

enum class Indexing {
  kByDefault,  // Only local files of at most 16 GiB in all, none compressed or transcoded.
  kAlways,
  kBeside,  // The indexes are stored beside their files, which are local.
};

struct IndexOptions {
  Indexing indexing = Indexing::kByDefault;
  std::string cache_folder;
  // Called on the caller's thread during a long scan, with the bytes scanned and to scan, and any
  // file whose storage is slow to answer. It may throw.
  std::function<void(uint64_t done, uint64_t total, const std::string& awaited)> poll =
      [](uint64_t, uint64_t, const std::string&) {};
  Duration read_time_max = std::chrono::minutes(10);
};

// The int64[files, 3] constant of v1::Source::IndexedFiles, after building the indexes that are
// missing. None if the files are to be read in order. `format` has passed CheckFormat.
StatusOr<std::optional<Tensor>> IndexFiles(const v1::Format& format, std::span<const File> files,
                                           const IndexOptions& options);

// A row of that constant.
struct CountedFile {
  uint64_t size = 0;
  uint64_t records = 0;
  uint64_t unpacked_bytes = 0;  // Up to its last record's end. Zero if it is read in place.
};
std::vector<CountedFile> ToCountedFiles(const Tensor& table);

}  // namespace headrace
