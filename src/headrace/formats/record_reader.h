// What the readers of all file formats have in common.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "headrace/io/byte_reader.h"
#include "headrace/proto/formats.pb.h"
#include "headrace/tensor/element.h"

namespace headrace {

class ColumnBuilder;

// A place between two records, from which a new reader gives exactly the records that follow.
// Loader states hold these, so what they mean for each format is part of a stored format.
struct Cut {
  uint64_t offset = 0;  // As ByteReader counts.
  uint64_t record = 0;  // How many records lie before it. For text, how many lines.
};

struct Record {
  Cut start;
  StatusOr<Element> value;  // A DataError if this record is bad, and the next can still be found.
};

// Not thread-safe. Errors say what is wrong, and leave it to the caller to add where.
class RecordReader {
 public:
  // Some faults show only in records that lie far apart, yet spoil all of a file.
  enum class Soundness {
    kPresumed,
    kInDoubt,  // What has been read is no sign that the file is free of them.
    kRefused,  // The last error was such a fault. A reader that starts later may miss it.
  };

  virtual ~RecordReader() = default;
  // None at the file's end. An error means that the rest of the file is lost, as when it is
  // truncated; only Tell, which then gives the place of the damage, may be called after that.
  virtual StatusOr<std::optional<Record>> Next() = 0;
  // As Next, but does no more work than it takes to find where the record starts.
  virtual StatusOr<std::optional<Cut>> Skip() {
    HR_ASSIGN_OR_RETURN(const std::optional<Record> record, Next());
    return record ? std::optional(record->start) : std::nullopt;
  }
  // The caller will read no further than the first bad record, so the end of one that is too large
  // need not be found. After such a record only Tell may be called, which is then no sooner than
  // the record's start.
  virtual void StopAtBadRecord() {}
  // Its ByteReader now has an excerpt from `start` to `end`, where an index says that a record and
  // the next one start. It may be called at any time, also after an error.
  virtual void MoveTo(Cut start, uint64_t end) = 0;
  // From now on, a good record may become the next row of `builder`, and its value is then None.
  // Null ends that. See FormatKind::has_columns.
  virtual void CollectInto(ColumnBuilder* /*builder*/) {}
  // The place after the last record. It depends on the file alone, not on how it was read.
  virtual Cut Tell() const = 0;
  virtual Soundness soundness() const { return Soundness::kPresumed; }
};

// Each format has a function of this type. `bytes` is at the file's start. The function looks there
// for compression, an encoding or a header, and then moves to `from`. The reader borrows `bytes`
// and `format`. If the format can be cut anywhere, `from.offset` may also lie within a record, and
// then stands for the start of the next.
using OpenFormat = StatusOr<std::unique_ptr<RecordReader>>(ByteReader& bytes,
                                                           const v1::Format& format, Cut from);

}  // namespace headrace
