#pragma once

#include <span>
#include <stop_token>
#include <vector>

#include "headrace/io/file_mapping.h"
#include "headrace/io/unpacked_files.h"
#include "headrace/pipeline/listed_files.h"

namespace headrace {

// On a worker: copies byte ranges of a source's files into memory that the caller chooses, such as
// the rows of a batch. Local files are mapped, and URLs are fetched concurrently. Thread-safe.
class RangeReader {
 public:
  struct Piece {
    size_t file;
    uint64_t offset;
    std::span<char> to;
  };

  // `files` are numbered as the source's `versions` are, and each has its path and its size.
  RangeReader(const v1::Source& source, std::vector<FileInfo> files,
              std::shared_ptr<const UrlReader> urls)
      : files_(std::move(files)), listed_(source, std::move(urls)), mappings_(files_.size()) {}

  // Called before any Read. A file with a size other than zero in `packed_sizes` is compressed to
  // that size, and is read through `cache`. Fails if those files cannot fit there.
  Status Unpack(std::vector<uint64_t> packed_sizes, std::shared_ptr<DiskCache> cache);

  const FileInfo& info(size_t file) const { return files_[file]; }

  // Reads the pieces of each local file in the order given. Pieces of a URL that touch or overlap
  // share a request. A file that has changed since it was listed is a worker's fault.
  Status Read(std::vector<Piece> pieces, const std::stop_token& stop) const;

 private:
  StatusOr<File> Open(size_t number, const std::stop_token& stop) const;
  Status Copy(std::span<const Piece> pieces) const;

  std::vector<FileInfo> files_;
  ListedFiles listed_;
  KeptMappings mappings_;
  std::vector<uint64_t> packed_sizes_;
  std::optional<UnpackedFiles> unpacked_;
};

}  // namespace headrace
