// The file of a block in the disk cache.
#include <sys/mman.h>

#include "headrace/io/cache_block.h"
#include "target.h"

namespace headrace::fuzz {
namespace {

const BlockKey kFuzzedKey = BlockKey::ForFile(BlockKind::kRemote, "file", "version");

std::string BlockContent(size_t length) {
  std::string content(length, '\0');
  for (size_t i = 0; i < length; ++i) content[i] = static_cast<char>(i % 251);
  return content;
}

bool ReadCacheBlock(uint8_t choice, std::string_view bytes) {
  const FileDescriptor file(::memfd_create("block", 0));
  Require(::write(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes), "it is written");
  BlockHeader::Read(file);
  BlockName::Parse(bytes.substr(0, choice));
  const uint64_t start = uint64_t{40} * choice;
  const std::optional<Buffer> read = ReadBlock(file, bytes.size(), kFuzzedKey, start, start + 5000);
  if (!read) return false;
  Require(read->view() == BlockContent(start + read->size()).substr(start),
          "a block gives the bytes that were stored, or none");
  return true;
}

std::vector<Input> CacheBlockSeeds() {
  std::vector<Input> seeds;
  for (const size_t length : {0, 9, 4096, 9000}) {
    const FileDescriptor file(::memfd_create("block", 0));
    std::string stored(StoredBlockBytes(length), '\0');
    Require(BlockHeader().Write(file) && WriteBlock(file, kFuzzedKey, BlockContent(length)) &&
                ::pread(file.get(), stored.data(), stored.size(), 0) == std::ssize(stored),
            "a seed is made");
    seeds.push_back({static_cast<uint8_t>(length / 100), stored});
  }
  return seeds;
}

}  // namespace

const Target kCacheBlock = {"cache_block", ReadCacheBlock, CacheBlockSeeds};

}  // namespace headrace::fuzz
