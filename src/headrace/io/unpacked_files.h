#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "headrace/io/byte_reader.h"

namespace headrace {

class DiskCache;

// Fails if files that unpack to these sizes are more than the cache may hold. For refusing a
// dataset at its start, and not in the middle of an epoch.
Status CheckRoomToUnpack(const DiskCache& cache, std::span<const FileInfo> unpacked);

// Gives compressed or transcoded files random access, by keeping them unpacked in the disk cache.
// Thread-safe.
//
// The first read of a file on a host unpacks all of it, and so does one that finds a block damaged
// or evicted. If the cache cannot hold all that is in use, a read fails with ResourceExhausted.
class UnpackedFiles {
 public:
  // Called at a file's start, as Decompress is. What the reader then gives is the unpacked file,
  // at the reader's offsets. Zeros stand for any bytes that it has consumed, such as a byte-order
  // mark.
  using Unpack = std::function<Status(ByteReader&)>;

  // `recipe` differs wherever `unpack` may give other bytes, as for another encoding.
  UnpackedFiles(std::shared_ptr<DiskCache> cache, std::string recipe, Unpack unpack);

  // A file with the path of `packed`, which is not `is_local()`. Without `size`, which is that of
  // the unpacked data, Size() reads the file. Files of one object can be read with ReadMany.
  StatusOr<File> Open(const File& packed, std::optional<uint64_t> size) const;

 private:
  class Unpacker;

  std::string recipe_;
  std::shared_ptr<Unpacker> unpacker_;
  std::shared_ptr<const UrlReader> cached_;
};

}  // namespace headrace
