#include "headrace/io/sorted_table.h"

#include <google/protobuf/io/coded_stream.h>
#include <leveldb/env.h>
#include <leveldb/table.h>
#include <leveldb/table_builder.h>

#include <memory>

namespace headrace {
namespace {

constexpr size_t kFooterBytes = 48;
constexpr size_t kBlockTrailerBytes = 5;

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

// LevelDB believes the places that a table gives for its blocks. This refuses a block whose size
// has wrapped around, and more reading than one pass over the table needs.
class Source final : public leveldb::RandomAccessFile {
 public:
  explicit Source(std::string_view bytes) : bytes_(bytes), unread_(bytes.size()) {}

  leveldb::Status Read(uint64_t offset, size_t size, leveldb::Slice* result,
                       char* /*scratch*/) const override {
    if (size < kBlockTrailerBytes || size > unread_ || offset > bytes_.size() - size) {
      return leveldb::Status::Corruption("a block is out of place");
    }
    unread_ -= size;
    *result = leveldb::Slice(bytes_.data() + offset, size);
    return {};
  }

 private:
  std::string_view bytes_;
  mutable size_t unread_;
};

// The footer has no checksum, and LevelDB allocates the size that it gives before reading.
bool HasSaneFooter(std::string_view bytes) {
  if (bytes.size() < kFooterBytes) return false;
  google::protobuf::io::CodedInputStream footer(
      reinterpret_cast<const uint8_t*>(bytes.data() + bytes.size() - kFooterBytes), kFooterBytes);
  for (int field = 0; field < 4; ++field) {  // The offsets and sizes of two blocks.
    uint64_t number = 0;
    if (!footer.ReadVarint64(&number) || number > bytes.size()) return false;
  }
  return true;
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
  if (!HasSaneFooter(bytes)) return DataError("the table is cut short or its footer is damaged");
  leveldb::Options options;
  options.paranoid_checks = true;
  Source source(bytes);
  leveldb::Table* opened = nullptr;
  const leveldb::Status status = leveldb::Table::Open(options, &source, bytes.size(), &opened);
  const std::unique_ptr<leveldb::Table> file(opened);
  if (!status.ok()) return DataError(status.ToString());
  leveldb::ReadOptions reading;
  reading.verify_checksums = true;
  const std::unique_ptr<leveldb::Iterator> entry(file->NewIterator(reading));
  SortedTable table;
  size_t total = 0;
  for (entry->SeekToFirst(); entry->Valid(); entry->Next()) {
    total += entry->key().size() + entry->value().size() + sizeof(SortedTable::value_type);
    if (total > bytes_max) return DataError("the table holds more than ", bytes_max, " bytes");
    if (!table.empty() && entry->key().compare(table.rbegin()->first) <= 0) {
      return DataError("the table's keys are out of order");
    }
    table.emplace_hint(table.end(), entry->key().ToString(), entry->value().ToString());
  }
  if (!entry->status().ok()) return DataError(entry->status().ToString());
  return table;
}

}  // namespace headrace
