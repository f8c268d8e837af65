#include "headrace/formats/record_index.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>

namespace headrace {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<char, 8> kIndexMagic = {'H', 'R', 'I', 'N', 'D', 'E', 'X', '\0'};
constexpr uint32_t kIndexVersion = 1;
constexpr uint64_t kBlockRecords = 128;
constexpr size_t kWidthMax = sizeof(uint64_t);

struct IndexHeader {
  std::array<char, 8> magic = kIndexMagic;
  uint32_t version = kIndexVersion;
  uint32_t is_plain = 0;
  IndexedFile file;
  uint64_t records = 0;
  uint64_t bytes = 0;  // Of the whole index.
  uint64_t checksum = 0;
};

// A block's numbers count from its first record's, in as few bytes as the largest needs: first the
// end of each record, and then how many lines before each are no record's first.
struct IndexEntry {
  Cut first;
  uint64_t numbers_at = 0;  // From the end of the entries.
  uint16_t offset_width = 0;
  uint16_t line_width = 0;
  uint32_t checksum = 0;
};

static_assert(sizeof(IndexHeader) == 72 && sizeof(IndexEntry) == 32);

uint64_t ChecksumOf(const IndexHeader& header) {
  return XXH3_64bits(&header, offsetof(IndexHeader, checksum));
}

// The seed ties a block to its place and its index.
uint32_t ChecksumOf(const IndexEntry& entry, std::string_view numbers, uint64_t seed) {
  seed = XXH3_64bits_withSeed(&entry, offsetof(IndexEntry, checksum), seed);
  return XXH3_64bits(numbers.data(), numbers.size()) ^ seed;
}

uint64_t CountBlocks(uint64_t records) { return (records + kBlockRecords - 1) / kBlockRecords; }

uint64_t RecordsIn(uint64_t block, uint64_t records) {
  return std::min(kBlockRecords, records - block * kBlockRecords);
}

uint16_t WidthOf(uint64_t largest) { return (std::bit_width(largest) + 7) / 8; }

Status DamagedIndex() { return DataError("the index is damaged"); }

}  // namespace

// A checked copy, which stays as it is if the index's file is written to.
class RecordIndex::Block {
 public:
  Status Load(const RecordIndex& index, uint64_t number) {
    const std::string_view body = index.bytes().substr(sizeof(IndexHeader));
    std::memcpy(&entry_, body.data() + number * sizeof entry_, sizeof entry_);
    count_ = RecordsIn(number, index.records_);
    const std::string_view all = body.substr(CountBlocks(index.records_) * sizeof entry_);
    const size_t size = count_ * (entry_.offset_width + entry_.line_width);
    if (entry_.offset_width > kWidthMax || entry_.line_width > kWidthMax ||
        entry_.numbers_at > all.size() || size > all.size() - entry_.numbers_at) {
      return DamagedIndex();
    }
    CopyBytes(all.substr(entry_.numbers_at, size), numbers_.data());
    const uint32_t sum = ChecksumOf(entry_, {numbers_.data(), size}, index.checksum_ + number);
    return sum == entry_.checksum ? Status() : DamagedIndex();
  }

  RecordPlace At(uint64_t i) const {
    const size_t width = entry_.offset_width;
    const uint64_t start = i == 0 ? 0 : Number((i - 1) * width, width);
    const uint64_t lines = Number(count_ * width + i * entry_.line_width, entry_.line_width);
    return {{entry_.first.offset + start, entry_.first.record + i + lines},
            entry_.first.offset + Number(i * width, width)};
  }

 private:
  uint64_t Number(size_t at, size_t width) const {
    uint64_t number = 0;
    std::memcpy(&number, numbers_.data() + at, width);
    return number;
  }

  IndexEntry entry_;
  uint64_t count_ = 0;
  std::array<char, 2 * kBlockRecords * kWidthMax> numbers_;
};

StatusOr<RecordIndex> RecordIndex::Parse(Buffer bytes) {
  IndexHeader header;
  if (bytes.size() < sizeof header) return DamagedIndex();
  std::memcpy(&header, bytes.data(), sizeof header);
  // Each record takes a byte or more.
  if (header.magic != kIndexMagic || header.version != kIndexVersion ||
      header.checksum != ChecksumOf(header) || header.bytes != bytes.size() ||
      header.records > bytes.size() ||
      CountBlocks(header.records) * sizeof(IndexEntry) > bytes.size() - sizeof header) {
    return DamagedIndex();
  }
  RecordIndex index;
  index.bytes_ = std::move(bytes);
  index.file_ = header.file;
  index.records_ = header.records;
  index.checksum_ = header.checksum;
  index.is_plain_ = header.is_plain != 0;
  return index;
}

Status RecordIndex::Find(std::span<const uint64_t> numbers,
                         std::vector<RecordPlace>& places) const {
  Block block;
  uint64_t loaded = UINT64_MAX;
  for (const uint64_t number : numbers) {
    if (number / kBlockRecords != loaded) {
      loaded = number / kBlockRecords;
      HR_RETURN_IF_ERROR(block.Load(*this, loaded));
    }
    const RecordPlace& place = places.emplace_back(block.At(number % kBlockRecords));
    if (place.start.offset >= place.end || (is_plain_ && place.end > file_.size)) {
      return DamagedIndex();
    }
  }
  return {};
}

Status RecordIndex::Verify() const {
  std::vector<uint64_t> numbers;
  std::vector<RecordPlace> places;
  for (uint64_t block = 0; block < CountBlocks(records_); ++block, places.clear()) {
    numbers.resize(RecordsIn(block, records_));
    std::iota(numbers.begin(), numbers.end(), block * kBlockRecords);
    HR_RETURN_IF_ERROR(Find(numbers, places));
  }
  return {};
}

void RecordIndexWriter::Add(const Cut& start) {
  if (pending_.size() == kBlockRecords) Flush(start.offset);
  pending_.push_back(start);
}

void RecordIndexWriter::Flush(uint64_t end) {
  const Cut first = pending_.front();
  const size_t count = pending_.size();
  const IndexEntry entry{first, numbers_.size(), WidthOf(end - first.offset),
                         WidthOf(pending_.back().record - first.record - (count - 1))};
  entries_.append(reinterpret_cast<const char*>(&entry), sizeof entry);
  std::array<char, (2 * kBlockRecords + 1) * kWidthMax> numbers;
  size_t size = 0;
  const auto put = [&](uint64_t number, size_t width) {
    std::memcpy(numbers.data() + size, &number, sizeof number);
    size += width;
  };
  for (size_t i = 1; i <= count; ++i) {
    put((i < count ? pending_[i].offset : end) - first.offset, entry.offset_width);
  }
  for (size_t i = 0; i < count; ++i) put(pending_[i].record - first.record - i, entry.line_width);
  numbers_.append(numbers.data(), size);
  records_ += count;
  pending_.clear();
}

Buffer RecordIndexWriter::Finish(uint64_t end, const IndexedFile& file, bool is_plain) && {
  if (!pending_.empty()) Flush(end);
  IndexHeader header{.is_plain = is_plain, .file = file, .records = records_};
  header.bytes = sizeof header + entries_.size() + numbers_.size();
  header.checksum = ChecksumOf(header);
  const Buffer bytes = Buffer::Allocate(header.bytes);
  std::memcpy(bytes.data(), &header, sizeof header);
  for (uint64_t block = 0; block < CountBlocks(records_); ++block) {
    IndexEntry entry;
    std::memcpy(&entry, entries_.data() + block * sizeof entry, sizeof entry);
    const size_t size = RecordsIn(block, records_) * (entry.offset_width + entry.line_width);
    entry.checksum =
        ChecksumOf(entry, {numbers_.data() + entry.numbers_at, size}, header.checksum + block);
    std::memcpy(bytes.data() + sizeof header + block * sizeof entry, &entry, sizeof entry);
  }
  CopyBytes(numbers_, bytes.data() + sizeof header + entries_.size());
  return bytes;
}

}  // namespace headrace
