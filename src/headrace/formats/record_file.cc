#include "headrace/formats/record_file.h"

#include "headrace/io/litter.h"
#include "headrace/io/url.h"

namespace headrace {
namespace {

constexpr uint64_t kPollBytes = 1 << 20;
// For CheckSoundness. In a file on disk that is not compressed, passing over bytes costs nothing.
constexpr uint64_t kCheckedRecordsMax = 50'000;
constexpr uint64_t kCheckedBytesMax = 32 << 20;

StatusOr<std::unique_ptr<RecordReader>> OpenReader(const RecordFormat& format, ByteReader& bytes,
                                                   Cut from) {
  if (bytes.file().size.value_or(0) <= kLfsPointerBytesMax) {
    HR_ASSIGN_OR_RETURN(const std::string_view start, bytes.Peek(kLfsPointerBytesMax + 1));
    HR_RETURN_IF_ERROR(RefuseLfsPointer(start));
  }
  return format.open(bytes, from);
}

}  // namespace

std::string DescribePlace(const char* unit, const std::string& path, const Cut& place,
                          uint64_t counted_from) {
  const std::string part = counted_from > 0 ? absl::StrCat(" after byte ", counted_from, ",") : "";
  return absl::StrCat(RedactUrl(path), ", ", unit, " ", place.record + 1, part, " at byte ",
                      place.offset);
}

StatusOr<RecordFormat> RecordFormat::Of(const v1::Format& format) {
  HR_ASSIGN_OR_RETURN(const FormatKind* kind, FindFormat(format));
  const auto open = [kind, &format](ByteReader& bytes, Cut from) {
    return kind->open(bytes, format, from);
  };
  return RecordFormat{kind->name(), open, kind->unit, kind->cutting};
}

StatusOr<std::unique_ptr<RecordFile>> RecordFile::Open(const v1::Format& format, File file,
                                                       const Span& span) {
  HR_ASSIGN_OR_RETURN(RecordFormat found, RecordFormat::Of(format));
  return Open(std::move(found), std::move(file), span);
}

StatusOr<std::unique_ptr<RecordFile>> RecordFile::Open(RecordFormat format, File file,
                                                       const Span& span) {
  auto opened = std::make_unique<RecordFile>(std::move(format), std::move(file), span);
  auto reader = OpenReader(opened->format_, opened->bytes_, span.from);
  if (!reader.ok()) {
    return WithContext(reader.status(), absl::StrCat(opened->format_.name, ": ",
                                                     RedactUrl(opened->bytes_.file().path)));
  }
  opened->reader_ = *std::move(reader);
  if (span.stops_at_bad_record) opened->reader_->StopAtBadRecord();
  return opened;
}

StatusOr<std::optional<Record>> RecordFile::Next() {
  if (Tell().offset >= span_.end) return std::nullopt;
  StatusOr<std::optional<Record>> record = reader_->Next();
  if (!record.ok()) return Locate(record.status(), Tell());
  if (!*record || (*record)->start.offset >= span_.end) return std::nullopt;
  if (auto& [start, value] = **record; !value.ok()) value = Locate(value.status(), start);
  return record;
}

StatusOr<std::optional<Cut>> RecordFile::Skip() {
  StatusOr<std::optional<Cut>> start = reader_->Skip();
  if (!start.ok()) return Locate(start.status(), Tell());
  return start;
}

StatusOr<std::optional<Record>> RecordFile::ReadExcerpt(Cut start, Buffer bytes) {
  const uint64_t end = start.offset + bytes.size();
  bytes_.SetExcerpt(start.offset, std::move(bytes));
  reader_->MoveTo(start, end);
  StatusOr<std::optional<Record>> record = reader_->Next();
  if (!record.ok()) return Locate(record.status(), start);
  if (!*record || (Tell().offset != end && reader_->Skip().value_or(Cut()))) return std::nullopt;
  bytes_.SetExcerpt(end, {});
  if (auto& value = (*record)->value; !value.ok()) value = Locate(value.status(), start);
  return record;
}

StatusOr<std::vector<Cut>> RecordFile::FindCuts(uint64_t spacing,
                                                const std::function<void()>& poll) {
  std::vector<Cut> cuts;
  if (!bytes_.seekable() || !bytes_.file().size || format_.cutting == Cutting::kNever) return cuts;
  if (format_.cutting == Cutting::kAnywhere) {
    const uint64_t size = *bytes_.file().size;
    for (uint64_t i = 1; i < size / spacing; ++i) cuts.push_back({size / (size / spacing) * i});
    return cuts;
  }
  for (uint64_t last_cut = Tell().offset, last_poll = 0;;) {
    const StatusOr<std::optional<Cut>> start = reader_->Skip();
    if (!start.ok() && (start.status().code() != StatusCode::kDataLoss || IsRefused())) {
      return Locate(start.status(), Tell());
    }
    if (!start.value_or(std::nullopt)) return cuts;
    const Cut& cut = **start;
    if (cut.offset - last_cut >= spacing) last_cut = cuts.emplace_back(cut).offset;
    if (cut.offset - last_poll < kPollBytes) continue;
    last_poll = cut.offset;
    poll();
  }
}

Status RecordFile::CheckSoundness(const std::function<void()>& poll) {
  const bool is_cheap = bytes_.seekable() && bytes_.file().path.starts_with('/');
  while (reader_->soundness() == RecordReader::Soundness::kInDoubt &&
         Tell().record < kCheckedRecordsMax && (is_cheap || Tell().offset < kCheckedBytesMax)) {
    const StatusOr<std::optional<Cut>> start = reader_->Skip();
    if (IsRefused()) return Locate(start.status(), Tell());
    if (!start.value_or(std::nullopt)) break;
    poll();
  }
  return {};
}

Status RecordFile::Locate(const Status& status, const Cut& place) const {
  return WithContext(status, absl::StrCat(format_.name, ": ",
                                          DescribePlace(format_.unit, bytes_.file().path, place,
                                                        span_.counted_from)));
}

}  // namespace headrace
