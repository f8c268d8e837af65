#include "headrace/formats/index_builder.h"

#include <algorithm>
#include <utility>

#include "headrace/formats/record_file.h"

namespace headrace {
namespace {

constexpr uint64_t kPartBytes = 4 << 20;
constexpr uint64_t kProgressRecords = 256;

// Calls `add` with the start of each record before `end`, and returns the place that follows them.
template <typename Add>
StatusOr<Cut> ScanRecords(RecordFile& records, uint64_t end, const Add& add) {
  while (true) {
    HR_ASSIGN_OR_RETURN(const std::optional<Cut> start, records.Skip());
    if (!start || start->offset >= end) return start.value_or(records.Tell());
    add(*start);
  }
}

StatusOr<uint64_t> ScanWhole(RecordFile& records, uint64_t size, RecordIndexWriter& writer,
                             ScanProgress& progress) {
  uint64_t count = 0;
  uint64_t reported = 0;
  const auto add = [&](const Cut& start) {
    writer.Add(start);
    if (++count % kProgressRecords != 0 && start.offset < reported + kPartBytes) return;
    const uint64_t offset = records.file_offset();
    progress += offset - std::exchange(reported, offset);
  };
  HR_ASSIGN_OR_RETURN(const Cut end, ScanRecords(records, kFileEnd, add));
  progress += size - std::min(size, reported);
  return end.offset;
}

// Its lines count from its own start.
struct ScannedPart {
  std::vector<Cut> starts;
  Cut next;
};

// For a format that can be cut anywhere.
StatusOr<uint64_t> ScanInParts(const v1::Format& format, const File& file, uint64_t size,
                               RecordIndexWriter& writer, ThreadPool& threads,
                               ScanProgress& progress) {
  std::vector<ScannedPart> parts(4 * static_cast<size_t>(threads.threads() + 1));
  Cut next;  // After the parts so far.
  for (uint64_t first = 0; first < size; first = next.offset) {
    parts.resize(std::min<uint64_t>(parts.size(), (size - first - 1) / kPartBytes + 1));
    HR_RETURN_IF_ERROR(threads.ParallelFor(parts.size(), [&](size_t i) -> Status {
      const uint64_t from = first + i * kPartBytes;
      const Span span{.from = {from}, .end = from + kPartBytes, .counted_from = from};
      HR_ASSIGN_OR_RETURN(const auto records, RecordFile::Open(format, file, span));
      std::vector<Cut>& starts = parts[i].starts;
      starts.clear();
      const auto add = [&](const Cut& start) { starts.push_back(start); };
      HR_ASSIGN_OR_RETURN(parts[i].next, ScanRecords(*records, span.end, add));
      return {};
    }));
    for (const ScannedPart& part : parts) {
      // A part's first place is the one that follows the part before.
      const Cut& own_first = part.starts.empty() ? part.next : part.starts.front();
      const uint64_t lines = next.offset == 0 ? 0 : next.record - own_first.record;
      for (const Cut& start : part.starts) writer.Add({start.offset, start.record + lines});
      next = {part.next.offset, part.next.record + lines};
    }
    progress += next.offset - first;
  }
  return next.offset;
}

}  // namespace

StatusOr<RecordIndex> BuildIndex(const v1::Format& format, const File& file,
                                 const IndexedFile& described, ThreadPool& threads,
                                 ScanProgress& progress) {
  HR_ASSIGN_OR_RETURN(const FormatKind* kind, FindFormat(format));
  HR_ASSIGN_OR_RETURN(const auto records, RecordFile::Open(format, file));
  const bool has_parts = kind->cutting == Cutting::kAnywhere && records->is_plain() &&
                         file.is_local() && described.size > kPartBytes && threads.threads() > 0;
  RecordIndexWriter writer;
  HR_ASSIGN_OR_RETURN(const uint64_t end,
                      has_parts
                          ? ScanInParts(format, file, described.size, writer, threads, progress)
                          : ScanWhole(*records, described.size, writer, progress));
  return RecordIndex::Parse(std::move(writer).Finish(end, described, records->is_plain()));
}

}  // namespace headrace
