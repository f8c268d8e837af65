// LevelDB writes tables, but does not read them here: it believes the sizes in a block whose
// checksum is right, and so allocates any amount, or reads past the block's end.
#include "headrace/formats/checkpoint/sorted_table.h"

#include <leveldb/env.h>
#include <leveldb/table_builder.h>

#include "absl/functional/function_ref.h"
#include "headrace/io/checksum.h"
#include "headrace/tensor/varint.h"

namespace headrace {
namespace {

constexpr size_t kFooterBytes = 48;
constexpr std::string_view kMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
constexpr size_t kWordBytes = 4;
constexpr size_t kBlockTrailerBytes = 1 + kWordBytes;  // Its compression and its checksum.

struct Sink final : leveldb::WritableFile {
  leveldb::Status Append(const leveldb::Slice& data) override {
    bytes.append(data.data(), data.size());
    return {};
  }
  leveldb::Status Close() override { return {}; }
  leveldb::Status Flush() override { return {}; }
  leveldb::Status Sync() override { return {}; }

  std::string bytes;
};

uint32_t WordAt(std::string_view bytes, size_t offset) {
  uint32_t word = 0;
  bytes.copy(reinterpret_cast<char*>(&word), sizeof word, offset);
  return word;
}

// Reads a block's offset and size from `place`, and gives the block.
StatusOr<std::string_view> FindBlock(std::string_view table, std::string_view place) {
  uint64_t offset = 0;
  uint64_t size = 0;
  const size_t room = table.size() - kBlockTrailerBytes;
  if (!TakeVarint(place, offset) || !TakeVarint(place, size) || size > room ||
      offset > room - size) {
    return DataError("a block of the table is out of place");
  }
  if (MaskedCrc().Add(table.substr(offset, size + 1)).value() != WordAt(table, offset + size + 1)) {
    return DataError("a block of the table does not match its checksum");
  }
  if (table[offset + size] != leveldb::kNoCompression) return DataError("the table is compressed");
  return table.substr(offset, size);
}

// A block has its entries, the offsets of some of them, and the number of those offsets.
Status ForEachEntry(
    std::string_view block,
    absl::FunctionRef<Status(const std::string& key, std::string_view value)> take) {
  const auto damaged = [] { return DataError("a block of the table is damaged"); };
  if (block.size() < kWordBytes) return damaged();
  const size_t list_bytes = (size_t{WordAt(block, block.size() - kWordBytes)} + 1) * kWordBytes;
  if (list_bytes > block.size()) return damaged();
  block.remove_suffix(list_bytes);
  for (std::string key; !block.empty();) {
    uint64_t shared = 0;  // With the key before.
    uint64_t own = 0;
    uint64_t value = 0;
    if (!TakeVarint(block, shared) || !TakeVarint(block, own) || !TakeVarint(block, value)) {
      return damaged();
    }
    if (shared > key.size() || own > block.size() || value > block.size() - own) return damaged();
    key.erase(shared).append(block.substr(0, own));
    HR_RETURN_IF_ERROR(take(key, block.substr(own, value)));
    block.remove_prefix(own + value);
  }
  return {};
}

}  // namespace

std::string EncodeTable(const SortedTable& table) {
  leveldb::Options options;
  options.compression = leveldb::kNoCompression;
  Sink sink;
  leveldb::TableBuilder builder(options, &sink);
  for (const auto& [key, value] : table) builder.Add(key, value);
  builder.Finish();  // Only the sink could fail.
  return std::move(sink.bytes);
}

StatusOr<SortedTable> DecodeTable(std::string_view bytes, size_t bytes_max) {
  if (bytes.size() < kFooterBytes || !bytes.ends_with(kMagic)) {
    return DataError("the table is cut short or its footer is damaged");
  }
  std::string_view footer = bytes.substr(bytes.size() - kFooterBytes);
  uint64_t unused = 0;  // The place of the list of filters.
  TakeVarint(footer, unused);
  TakeVarint(footer, unused);
  HR_ASSIGN_OR_RETURN(const std::string_view index, FindBlock(bytes, footer));

  SortedTable table;
  size_t total = 0;
  const auto add = [&](const std::string& key, std::string_view value) {
    total += key.size() + value.size() + sizeof(SortedTable::value_type);
    if (total > bytes_max) return DataError("the table holds more than ", bytes_max, " bytes");
    if (!table.empty() && key <= table.rbegin()->first) {
      return DataError("the table's keys are out of order");
    }
    table.emplace_hint(table.end(), key, value);
    return Status();
  };
  size_t read = 0;
  HR_RETURN_IF_ERROR(ForEachEntry(index, [&](const std::string&, std::string_view value) {
    HR_ASSIGN_OR_RETURN(const std::string_view block, FindBlock(bytes, value));
    read += block.size();
    return read > bytes.size() ? DataError("the table's blocks overlap") : ForEachEntry(block, add);
  }));
  return table;
}

}  // namespace headrace
