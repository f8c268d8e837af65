#include "headrace/formats/random_access_file.h"

#include "headrace/io/regular_file.h"
#include "headrace/io/url.h"

namespace headrace {
namespace {

constexpr std::chrono::milliseconds kOpeningPoll(50);

Status NotAsIndexed(const File& file, const RecordPlace& place) {
  return DataError(RedactUrl(file.info().path), ": its index has a record at byte ",
                   place.start.offset, ", but the file does not; it has changed since it was ",
                   "indexed, so delete any .hrindex file beside it and start again");
}

}  // namespace

bool RandomAccessFile::has_index() const {
  const std::lock_guard lock(mutex_);
  return index_ != nullptr;
}

StatusOr<RandomAccessFile::IndexPtr> RandomAccessFile::OpenIndex(const File& file,
                                                                 const IndexPtr& damaged,
                                                                 const std::string& cache_folder,
                                                                 ThreadPool& threads) {
  HR_ASSIGN_OR_RETURN(const FileFacts facts,
                      file.is_local() ? StatFile(file.info().path) : FileFacts());
  const auto current = [&] {
    const std::lock_guard lock(mutex_);
    return index_ != damaged && stamp_ == facts.stamp ? index_ : nullptr;
  };
  if (IndexPtr index = current()) return index;
  std::unique_lock opening(opening_, std::defer_lock);
  while (!opening.try_lock_until(std::chrono::system_clock::now() + kOpeningPoll)) {
    HR_RETURN_IF_ERROR(file.CheckCancelled());
  }
  if (IndexPtr index = current()) return index;
  HR_ASSIGN_OR_RETURN(IndexStore store, IndexStore::For(format_, file, cache_folder));
  std::optional<RecordIndex> found = store.Find(/*verifies=*/damaged != nullptr);
  if (ScanProgress ignored; !found) {
    HR_ASSIGN_OR_RETURN(found, store.Build(threads, ignored));
  }
  const std::lock_guard lock(mutex_);
  stamp_ = facts.stamp;
  readers_.clear();
  return index_ = std::make_shared<const RecordIndex>(*std::move(found));
}

StatusOr<std::vector<RecordPlace>> RandomAccessFile::Find(const File& file, uint64_t records,
                                                          std::span<const uint64_t> numbers,
                                                          const std::string& cache_folder,
                                                          ThreadPool& threads) {
  IndexPtr index;
  for (int attempt = 0; attempt < 2; ++attempt) {
    HR_ASSIGN_OR_RETURN(index, OpenIndex(file, index, cache_folder, threads));
    if (index->records() != records) {
      return DataError(RedactUrl(file.info().path), ": it has ", index->records(),
                       " records, but had ", records, " when the loader was made");
    }
    std::vector<RecordPlace> places;
    places.reserve(numbers.size());
    if (index->Find(numbers, places).ok()) return places;
  }
  return DataError(RedactUrl(file.info().path), ": its index in ", cache_folder,
                   " was damaged again after it had been rebuilt");
}

StatusOr<std::unique_ptr<RecordFile>> RandomAccessFile::TakeReader(const File& file) {
  if (const std::lock_guard lock(mutex_); !readers_.empty()) {
    std::unique_ptr<RecordFile> reader = std::move(readers_.back());
    readers_.pop_back();
    return reader;
  }
  return RecordFile::Open(format_, file, {.end = 0});
}

StatusOr<std::vector<StatusOr<Element>>> RandomAccessFile::Read(const File& file,
                                                                std::span<const RecordPlace> places,
                                                                std::span<Buffer> fetched,
                                                                ColumnBuilder* builder) {
  HR_ASSIGN_OR_RETURN(const FormatKind* kind, FindFormat(format_));
  std::unique_ptr<RecordFile> reader;
  std::vector<StatusOr<Element>> values;
  values.reserve(places.size());
  for (size_t i = 0; i < places.size(); ++i) {
    const RecordPlace& place = places[i];
    std::optional<Record> record;
    if (IsFetched(place)) {
      const std::string_view bytes = fetched[i].view();
      const std::string_view ends = kind->record_ends;
      if (bytes.size() != place.end - place.start.offset ||
          !(ends.empty() || ends.find(bytes.back()) != std::string_view::npos || is_unpacked_ ||
            place.end == file.info().size)) {
        return NotAsIndexed(file, place);
      }
      if (!reader) {
        HR_ASSIGN_OR_RETURN(reader, TakeReader(file));
        reader->CollectInto(builder);
      }
      HR_ASSIGN_OR_RETURN(record, reader->ReadExcerpt(place.start, std::move(fetched[i])));
    } else {
      const Span span{.from = place.start, .end = place.end, .stops_at_bad_record = true};
      HR_ASSIGN_OR_RETURN(const auto streamed, RecordFile::Open(format_, file, span));
      HR_ASSIGN_OR_RETURN(record, streamed->Next());
    }
    if (!record || record->start.offset != place.start.offset) return NotAsIndexed(file, place);
    values.push_back(std::move(record->value));
  }
  if (const std::lock_guard lock(mutex_); reader) readers_.push_back(std::move(reader));
  return values;
}

}  // namespace headrace
