// Where each record of one file starts. docs/formats.md describes the stored form.
#pragma once

#include <string>
#include <vector>

#include "headrace/formats/record_reader.h"

namespace headrace {

// What an index was made from.
struct IndexedFile {
  uint64_t size = 0;
  uint64_t modified_ns = 0;  // Zero for a URL.
  uint64_t sample = 0;       // A digest of its first and last bytes.
  uint64_t layout = 0;  // A digest of the format, and of the options that move records' starts.
};

// A record, with anything between it and the next.
struct RecordPlace {
  Cut start;
  uint64_t end = 0;
};

// Thread-safe. Each error is a DataError that says that the index is damaged.
class RecordIndex {
 public:
  // Checks the header and the size. The rest is checked when it is used, so `bytes` may be a
  // mapping whose pages have not been read; then arm its guard before each call.
  static StatusOr<RecordIndex> Parse(Buffer bytes);

  const IndexedFile& file() const { return file_; }
  uint64_t records() const { return records_; }
  // Whether offsets count the file's own bytes, and not decompressed or transcoded ones.
  bool is_plain() const { return is_plain_; }
  std::string_view bytes() const { return bytes_.view(); }

  // Appends the places of `numbers`, which ascend and are below records().
  Status Find(std::span<const uint64_t> numbers, std::vector<RecordPlace>& places) const;
  // Reads all of it.
  Status Verify() const;

 private:
  class Block;

  Buffer bytes_;
  IndexedFile file_;
  uint64_t records_ = 0;
  uint64_t checksum_ = 0;  // The header's.
  bool is_plain_ = false;
};

class RecordIndexWriter {
 public:
  // The starts of the records, in order.
  void Add(const Cut& start);
  // `end` is the offset after the last record.
  Buffer Finish(uint64_t end, const IndexedFile& file, bool is_plain) &&;

 private:
  void Flush(uint64_t end);

  std::vector<Cut> pending_;
  std::string entries_;
  std::string numbers_;
  uint64_t records_ = 0;
};

}  // namespace headrace
