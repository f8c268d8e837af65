// One block of a file in the disk cache, as it is stored. docs/formats.md has the layout.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "headrace/base/buffer.h"
#include "headrace/base/file_descriptor.h"

namespace headrace {

// A block that is shorter, or empty, is its file's last.
inline constexpr uint64_t kCacheBlockBytes = 1 << 20;

enum class BlockKind : char { kRemote = 'r', kUnpacked = 'u' };

// Names a block's file. It has a checksum, so that no file of anyone else is taken for a block.
struct BlockName {
  static std::optional<BlockName> Parse(std::string_view text);
  // Below the folder of blocks, such as "3f/3f09...".
  std::string Path() const;

  uint64_t high = 0;
  uint64_t low = 0;
};

// Versions of a block have one name, so a new one takes the place of the old.
struct BlockKey {
  // Neither `file` nor `version` can be worked out from the result.
  static BlockKey ForFile(BlockKind kind, std::string_view file, std::string_view version);
  // Called on the key of a file.
  BlockKey Block(uint64_t number) const;

  BlockKind kind = BlockKind::kRemote;
  BlockName name;
  uint64_t version = 0;
};

// No checksum covers it, since only eviction depends on it.
struct BlockHeader {
  // A damaged one names no dataset.
  static BlockHeader Read(const FileDescriptor& file);
  bool Write(const FileDescriptor& file) const;

  BlockKind kind = BlockKind::kRemote;
  uint64_t dataset = 0;  // The one that used the block last.
};

// The size of the file for a block of `length` bytes.
uint64_t StoredBlockBytes(uint64_t length);

// Writes all but the header. If it fails, errno says why.
bool WriteBlock(const FileDescriptor& file, const BlockKey& key, std::string_view bytes);

// The block's bytes from `start` to `end`, or to its own end if that comes first. None if they are
// damaged, not yet written, or of another key.
std::optional<Buffer> ReadBlock(const FileDescriptor& file, uint64_t stored_bytes,
                                const BlockKey& key, uint64_t start, uint64_t end);

}  // namespace headrace
