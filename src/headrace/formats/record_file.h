// Reading a file of any format, whole or in parts.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "headrace/formats/registry.h"

namespace headrace {

// The records of a file that start from `from` on and before `end`.
struct Span {
  Cut from;
  uint64_t end = kFileEnd;
  // If not zero, record numbers start at this offset, because the earlier records were not counted.
  uint64_t counted_from = 0;
  bool stops_at_bad_record = false;  // See RecordReader::StopAtBadRecord.
};

// For example "/data/a.jsonl, line 7 at byte 2048". It leaves out the secrets of a URL.
std::string DescribePlace(const char* unit, const std::string& path, const Cut& place,
                          uint64_t counted_from);

// What RecordFile needs of a format. It lets a caller read one that is not in the registry.
struct RecordFormat {
  using Opener = std::function<StatusOr<std::unique_ptr<RecordReader>>(ByteReader&, Cut from)>;

  // Borrows `format`.
  static StatusOr<RecordFormat> Of(const v1::Format& format);

  std::string name;  // Errors start with it.
  Opener open;       // See OpenFormat.
  const char* unit = "record";
  Cutting cutting = Cutting::kNever;
};

// A RecordReader with its file. Every error names the file and the place, also that of a bad
// record.
class RecordFile {
 public:
  // Borrows `format`.
  static StatusOr<std::unique_ptr<RecordFile>> Open(const v1::Format& format, File file,
                                                    const Span& span = {});
  static StatusOr<std::unique_ptr<RecordFile>> Open(RecordFormat format, File file,
                                                    const Span& span);

  RecordFile(RecordFormat format, File file, const Span& span)
      : format_(std::move(format)), bytes_(std::move(file), span.end), span_(span) {}

  StatusOr<std::optional<Record>> Next();
  // See RecordReader::Skip. It pays no heed to the span's end.
  StatusOr<std::optional<Cut>> Skip();
  // The record that `bytes` hold, which are the file's from `start` to the next record. None unless
  // they hold exactly one. Afterwards, only this may be called.
  StatusOr<std::optional<Record>> ReadExcerpt(Cut start, Buffer bytes);

  void CollectInto(ColumnBuilder* builder) { reader_->CollectInto(builder); }
  Cut Tell() const { return reader_->Tell(); }
  // Whether offsets count the file's own bytes, and not decompressed or transcoded ones.
  bool is_plain() const { return bytes_.seekable(); }
  uint64_t file_offset() const { return bytes_.file_offset(); }

  // Called on a whole file that was just opened: cuts about `spacing` bytes apart, without the one
  // at its start. None if the file is compressed or transcoded. Damage ends the cuts, and is left
  // for whoever reads the last part. `poll` is called now and then, and may throw.
  StatusOr<std::vector<Cut>> FindCuts(uint64_t spacing, const std::function<void()>& poll);
  // Called on a whole file that was just opened. Reads on while its soundness is in doubt, within a
  // limit, and returns the fault that refuses it. Other errors are left for whoever reads it.
  Status CheckSoundness(const std::function<void()>& poll);

 private:
  bool IsRefused() const { return reader_->soundness() == RecordReader::Soundness::kRefused; }
  Status Locate(const Status& status, const Cut& place) const;

  RecordFormat format_;
  ByteReader bytes_;
  Span span_;
  std::unique_ptr<RecordReader> reader_;
};

}  // namespace headrace
