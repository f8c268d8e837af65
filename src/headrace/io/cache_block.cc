#include "headrace/io/cache_block.h"

#include <openssl/sha.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>

#include "headrace/base/random.h"

namespace headrace {
namespace {

// Each page has its own checksum, so that a small read checks little more than it needs.
constexpr uint64_t kBlockPageBytes = 4096;
constexpr uint64_t kPageSumBytes = 8;
constexpr uint64_t kStoredPageBytes = kBlockPageBytes + kPageSumBytes;
constexpr std::string_view kBlockMagic = "HRBLOCK";
constexpr uint64_t kBlockHeaderBytes = 16;
constexpr size_t kWordDigits = 16;

std::array<uint64_t, 4> Sha256Words(std::string_view text) {
  std::array<uint64_t, 4> words{};
  ::SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
           reinterpret_cast<unsigned char*>(words.data()));
  return words;
}

std::string FileNameOf(const BlockName& name) {
  return absl::StrCat(absl::Hex(name.high, absl::kZeroPad16), absl::Hex(name.low, absl::kZeroPad16),
                      absl::Hex(MixKey(name.high, name.low), absl::kZeroPad16));
}

uint64_t PageSum(const BlockKey& key, uint64_t length, uint64_t page, std::string_view bytes) {
  return MixKey(XXH3_64bits(bytes.data(), bytes.size()), key.name.low, key.version, length, page);
}

bool WriteFully(const FileDescriptor& file, std::string_view bytes, uint64_t offset) {
  while (!bytes.empty()) {
    const ssize_t count =
        ::pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return false;
    bytes.remove_prefix(count);
    offset += count;
  }
  return true;
}

bool ReadFully(const FileDescriptor& file, char* to, size_t size, uint64_t offset) {
  return ::pread(file.get(), to, size, static_cast<off_t>(offset)) == static_cast<ssize_t>(size);
}

}  // namespace

std::optional<BlockName> BlockName::Parse(std::string_view text) {
  if (text.size() != 3 * kWordDigits) return std::nullopt;
  BlockName name;
  std::from_chars(text.begin(), text.begin() + kWordDigits, name.high, 16);
  std::from_chars(text.begin() + kWordDigits, text.begin() + 2 * kWordDigits, name.low, 16);
  return FileNameOf(name) == text ? std::optional(name) : std::nullopt;
}

std::string BlockName::Path() const {
  const std::string name = FileNameOf(*this);
  return absl::StrCat(name.substr(0, 2), "/", name);
}

BlockKey BlockKey::ForFile(BlockKind kind, std::string_view file, std::string_view version) {
  const std::array<uint64_t, 4> words = Sha256Words(static_cast<char>(kind) + std::string(file));
  return {kind, {words[0], words[1]}, Sha256Words(version)[0]};
}

BlockKey BlockKey::Block(uint64_t number) const {
  return {kind, {MixKey(name.high, number), MixKey(name.low, number)}, version};
}

BlockHeader BlockHeader::Read(const FileDescriptor& file) {
  std::array<char, kBlockHeaderBytes> bytes{};
  BlockHeader header;
  if (!ReadFully(file, bytes.data(), bytes.size(), 0)) return header;
  header.kind = static_cast<BlockKind>(bytes[kBlockMagic.size()]);
  std::memcpy(&header.dataset, &bytes[kBlockMagic.size() + 1], sizeof header.dataset);
  return header;
}

bool BlockHeader::Write(const FileDescriptor& file) const {
  std::string bytes = std::string(kBlockMagic) + static_cast<char>(kind);
  bytes.append(reinterpret_cast<const char*>(&dataset), sizeof dataset);
  return WriteFully(file, bytes, 0);
}

// The last page is never full, so even an empty block has a checksum.
uint64_t StoredBlockBytes(uint64_t length) {
  return kBlockHeaderBytes + length + kPageSumBytes * (length / kBlockPageBytes + 1);
}

bool WriteBlock(const FileDescriptor& file, const BlockKey& key, std::string_view bytes) {
  std::string pages;
  pages.reserve(StoredBlockBytes(bytes.size()));
  for (uint64_t page = 0; page <= bytes.size() / kBlockPageBytes; ++page) {
    const std::string_view data = bytes.substr(page * kBlockPageBytes, kBlockPageBytes);
    const uint64_t sum = PageSum(key, bytes.size(), page, data);
    pages.append(data).append(reinterpret_cast<const char*>(&sum), sizeof sum);
  }
  return WriteFully(file, pages, kBlockHeaderBytes);
}

std::optional<Buffer> ReadBlock(const FileDescriptor& file, uint64_t stored_bytes,
                                const BlockKey& key, uint64_t start, uint64_t end) {
  if (stored_bytes < StoredBlockBytes(0) || stored_bytes > StoredBlockBytes(kCacheBlockBytes)) {
    return std::nullopt;
  }
  const uint64_t body = stored_bytes - kBlockHeaderBytes;
  const uint64_t length = body - kPageSumBytes * (body / kStoredPageBytes + 1);
  if (StoredBlockBytes(length) != stored_bytes) return std::nullopt;
  end = std::min(end, length);
  start = std::min(start, end);
  // At least one page is checked, which vouches for the length.
  const uint64_t first = start / kBlockPageBytes;
  const uint64_t last = (std::max(end, start + 1) - 1) / kBlockPageBytes;
  const uint64_t offset = first * kStoredPageBytes;
  const Buffer pages = Buffer::Allocate(std::min(body, (last + 1) * kStoredPageBytes) - offset);
  if (!ReadFully(file, pages.data(), pages.size(), kBlockHeaderBytes + offset)) return std::nullopt;
  size_t size = 0;
  for (uint64_t page = first; page <= last; ++page) {
    std::string_view data =
        pages.view().substr((page - first) * kStoredPageBytes, kStoredPageBytes);
    data.remove_suffix(kPageSumBytes);
    uint64_t sum = 0;
    std::memcpy(&sum, data.end(), sizeof sum);
    if (sum != PageSum(key, length, page, data)) return std::nullopt;
    data = data.substr(page == first ? start % kBlockPageBytes : 0, end - start - size);
    std::memmove(pages.data() + size, data.data(), data.size());
    size += data.size();
  }
  return pages.Slice(0, size);
}

}  // namespace headrace
