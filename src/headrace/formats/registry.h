// The registry of file formats. Each format's own file registers it, and no other code names one.
#pragma once

#include <string>
#include <vector>

#include "headrace/formats/record_reader.h"

namespace headrace {

// How a file that is neither compressed nor transcoded can be cut into splits.
enum class Cutting {
  kNever,
  kAfterScan,  // At the starts of records, which takes a scan of the file.
  kAnywhere,   // At any offset. A reader finds the next record from there.
};

// How well a file's first bytes fit a format. The best match wins.
enum class Match { kNone, kPossible, kLikely, kCertain };

struct FormatKind {
  v1::Format::KindCase number;
  const char* unit;                     // What Cut::record counts, such as "line".
  std::vector<std::string> extensions;  // Of the files that are read from a folder.
  Cutting cutting;
  // Checks the format's own options. Errors start with the name of the Python argument. Null if
  // there is nothing to check.
  Status (*check)(const v1::Format& format);
  // `bytes` is at the file's start. Null if the content does not show the format.
  StatusOr<Match> (*sniff)(ByteReader& bytes, const v1::Format& format);
  OpenFormat* open;
  // The format's own options that decide where records start. Stored indexes are keyed by it. Null
  // if there are none.
  std::string (*layout)(const v1::Format& format) = nullptr;
  // If not empty, every record but a file's last ends in one of these bytes.
  std::string_view record_ends;
  bool may_be_unsound = false;  // See RecordReader::Soundness.
  // What `open` first does to a file, if that is more than Decompress. Offsets count what it gives.
  Status (*unpack)(ByteReader& bytes, const v1::Format& format) = nullptr;
  bool has_columns = false;  // Its readers heed CollectInto, and no record's own value is None.

  // The field's name in v1::Format, which is also that of the Python function, such as "jsonl".
  const std::string& name() const;
};

// For a static initialiser: `const bool kRegisteredCsv = RegisterFormat({...});`
bool RegisterFormat(FormatKind kind);
// In the order of their numbers.
const std::vector<FormatKind>& FormatKinds();
StatusOr<const FormatKind*> FindFormat(const v1::Format& format);

// Gives the limits that are not set their defaults, and checks the others.
Status CheckLimits(v1::Format::Limits& limits);
// Checks the limits and the format's own options. An error starts with the format's name.
Status CheckFormat(v1::Format& format);

// For FormatKind::check. Refuses a list that has a name twice.
Status CheckDistinct(const char* argument,
                     const google::protobuf::RepeatedPtrField<std::string>& names);
// For FormatKind::sniff of a format with checksums: certain if the first record can be found.
StatusOr<Match> SniffByReading(ByteReader& bytes, const v1::Format& format);

// The format that fits the file's content best. `common` has the limits and the encoding.
StatusOr<const FormatKind*> SniffFormat(const File& file, const v1::Format& common);

}  // namespace headrace
