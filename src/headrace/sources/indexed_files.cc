// The records of files with random access, through an index of each file.
#include <algorithm>
#include <deque>
#include <numeric>

#include "headrace/formats/indexing.h"
#include "headrace/formats/random_access_file.h"
#include "headrace/io/decompress.h"
#include "headrace/io/mapping_guard.h"
#include "headrace/io/unpacked_files.h"
#include "headrace/pipeline/identity.h"
#include "headrace/pipeline/listed_files.h"
#include "headrace/pipeline/registry.h"
#include "headrace/pipeline/stage_times.h"
#include "headrace/sources/row_collector.h"

namespace headrace {
namespace {

// Neighbouring records share a read of up to this size.
constexpr uint64_t kRunBytesMax = 120 << 10;
constexpr uint64_t kUrlRunBytesMax = 8 << 20;

// What one call of Get wants of one file.
struct FileRequest {
  size_t number;
  File file;
  std::vector<size_t> samples;
  std::vector<uint64_t> records;  // Ascending.
  std::vector<RecordPlace> places;
};

std::vector<ByteRange> RunsOf(const FileRequest& request, const RandomAccessFile& file) {
  const uint64_t bytes_max =
      request.file.is_local() || file.is_unpacked() ? kRunBytesMax : kUrlRunBytesMax;
  std::vector<ByteRange> runs;
  for (const RecordPlace& place : request.places) {
    if (!file.IsFetched(place)) continue;
    const bool joins = !runs.empty() && place.start.offset <= runs.back().end &&
                       (place.end <= runs.back().end || place.end - runs.back().start <= bytes_max);
    if (!joins) runs.push_back({place.start.offset, place.start.offset});
    runs.back().end = std::max(runs.back().end, place.end);
  }
  return runs;
}

// The bytes of each place that lies in a run. The buffers are given up, to be freed as they are
// parsed.
std::vector<Buffer> SliceRuns(const RandomAccessFile& file, std::span<const RecordPlace> places,
                              std::span<const ByteRange> runs, std::span<Buffer> buffers) {
  std::vector<Buffer> slices(places.size());
  for (size_t i = 0, run = 0; i < places.size(); ++i) {
    if (!file.IsFetched(places[i])) continue;
    while (places[i].end > runs[run].end) ++run;
    const uint64_t start = places[i].start.offset;
    if (start < runs[run].start || places[i].end - runs[run].start > buffers[run].size()) continue;
    slices[i] = buffers[run].Slice(start - runs[run].start, places[i].end - start);
  }
  std::ranges::fill(buffers, Buffer());
  return slices;
}

UnpackedFiles::Unpack UnpackOf(const FormatKind& kind, const v1::Format& format) {
  return [&kind, format](ByteReader& bytes) {
    return kind.unpack ? kind.unpack(bytes, format)
                       : Decompress(bytes, format.limits().decompressed_bytes());
  };
}

class IndexedFileSource final : public Indexed, public Describer {
 public:
  IndexedFileSource(const SourceSetup& setup, const FormatKind& kind, v1::Format format,
                    Tensor paths, std::vector<CountedFile> counted,
                    std::shared_ptr<const UrlReader> urls)
      : kind_(kind),
        format_(std::move(format)),
        listed_(setup.source, std::move(urls)),
        paths_(std::move(paths)),
        counted_(std::move(counted)),
        cache_folder_(setup.cache.folder),
        unpacked_(setup.disk_cache, kind.unpack ? "text " + format_.encoding() : "",
                  UnpackOf(kind, format_)) {
    for (const CountedFile& file : counted_) {
      firsts_.push_back(firsts_.back() + file.records);
      files_.emplace_back(format_, file.unpacked_bytes > 0);
    }
  }

  StatusOr<Samples> Get(std::vector<Place> places, const Context& context) const override {
    Samples samples(places.size());
    HR_RETURN_IF_ERROR(Read(
        places, samples, nullptr, context, [&](StatusOr<Element>& value, Sample& sample) -> Status {
          HR_RETURN_IF_ERROR(Attempt(sample, context, [&] { return value.status(); }));
          if (value.ok()) sample.value = *std::move(value);
          return {};
        }));
    return samples;
  }

  bool HasRows() const override { return kind_.has_columns; }
  StatusOr<RowRefs> GetRows(std::vector<Place> places, const Context& context) const override {
    RowRefs rows(places.size());
    RowCollector collector;
    HR_RETURN_IF_ERROR(Read(places, rows, &collector.builder(), context,
                            [&](StatusOr<Element>& value, RowRef& row) -> Status {
                              HR_RETURN_IF_ERROR(value.status());
                              collector.Assign(std::move(value), row);
                              return {};
                            }));
    std::move(collector).Finish();
    return rows;
  }

  std::string DescribeOrigin(const Origin& origin) const override {
    return DescribePlace(kind_.unit, paths_.strings()[origin.split], {origin.offset, origin.index},
                         0);
  }
  StatusOr<Provenance> FindInSource(const Origin& origin, const Context&) const override {
    return Provenance{.files = {FilePlace::OfRecord(paths_.strings()[origin.split], kind_.unit,
                                                    origin.index, origin.offset)}};
  }

 private:
  // `items` has a sample or a row for each place. Calls `assign` with each record and its item, in
  // the files' order.
  template <typename Items, typename Assign>
  Status Read(std::span<const Place> places, Items& items, ColumnBuilder* builder,
              const Context& context, const Assign& assign) const {
    HR_ASSIGN_OR_RETURN(std::vector<FileRequest> requests, GroupByFile(places, context));
    if (const Status status = Locate(requests, context); !status.ok()) return AsFileFault(status);
    std::vector<File::Ranges> runs;
    for (const FileRequest& request : requests) {
      const RandomAccessFile& file = files_[request.number];
      HR_ASSIGN_OR_RETURN(File content, file.is_unpacked()
                                            ? unpacked_.Open(request.file, std::nullopt)
                                            : request.file);
      runs.push_back({std::move(content), RunsOf(request, file)});
    }
    StatusOr<std::vector<Buffer>> buffers = File::ReadMany(runs);
    if (!buffers.ok()) return AsFileFault(buffers.status());

    std::span<Buffer> rest = *buffers;
    for (size_t i = 0; i < requests.size(); ++i) {
      HR_RETURN_IF_ERROR(context.Check());
      const FileRequest& request = requests[i];
      const std::span own = rest.first(runs[i].ranges.size());
      rest = rest.subspan(own.size());
      std::vector<Buffer> fetched =
          SliceRuns(files_[request.number], request.places, runs[i].ranges, own);
      auto values = files_[request.number].Read(request.file, request.places, fetched, builder);
      if (!values.ok()) return AsFileFault(values.status());
      for (size_t j = 0; j < values->size(); ++j) {
        const Place& place = places[request.samples[j]];
        const Cut& start = request.places[j].start;
        auto& item = items[request.samples[j]];
        item.key = MixKey(place.pass, place.index);
        item.identity = place.index;
        item.origin = {.split = request.number, .index = start.record, .offset = start.offset};
        HR_RETURN_IF_ERROR(assign((*values)[j], item));
      }
    }
    return {};
  }

  // The trainer has indexed the same file without an error, so this worker must see another.
  static Status AsFileFault(const Status& status) {
    return absl::IsDataLoss(status) ? AsWorkerFault(status) : status;
  }

  StatusOr<std::vector<FileRequest>> GroupByFile(std::span<const Place> places,
                                                 const Context& context) const {
    std::vector<size_t> order(places.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t i) { return places[i].index; });
    std::vector<FileRequest> requests;
    for (const size_t i : order) {
      const uint64_t index = places[i].index;
      if (requests.empty() || index >= firsts_[requests.back().number + 1]) {
        const size_t number = std::ranges::upper_bound(firsts_, index) - firsts_.begin() - 1;
        HR_ASSIGN_OR_RETURN(File file, listed_.Open(number, paths_.strings()[number],
                                                    counted_[number].size, context.stop));
        requests.push_back({number, std::move(file)});
      }
      requests.back().samples.push_back(i);
      requests.back().records.push_back(index - firsts_[requests.back().number]);
    }
    return requests;
  }

  Status Locate(std::span<FileRequest> requests, const Context& context) const {
    const auto locate = [&](size_t i) -> Status {
      auto& [number, file, samples, records, places] = requests[i];
      HR_ASSIGN_OR_RETURN(places, files_[number].Find(file, counted_[number].records, records,
                                                      cache_folder_, context.threads));
      return {};
    };
    MappingGuard::Arm();
    const auto is_ready = [&](const FileRequest& each) { return files_[each.number].has_index(); };
    if (!std::ranges::all_of(requests, is_ready)) {
      return Stopwatch::ParallelFor(context.threads, requests.size(), locate);
    }
    for (size_t i = 0; i < requests.size(); ++i) HR_RETURN_IF_ERROR(locate(i));
    return {};
  }

  const FormatKind& kind_;
  v1::Format format_;
  ListedFiles listed_;
  Tensor paths_;
  std::vector<CountedFile> counted_;
  std::string cache_folder_;
  UnpackedFiles unpacked_;
  std::vector<uint64_t> firsts_ = {0};  // The index of each file's first record, and the length.
  mutable std::deque<RandomAccessFile> files_;
};

void IdentifyIndexedFiles(v1::Source& source, const Attachments& attachments, v1::ValueDigest&) {
  AddSampledFiles(source, "", attachments.StringsAt(source.indexed_files().paths()));
}

StatusOr<Source> BuildIndexedFiles(SourceSetup& setup) {
  const v1::Source::IndexedFiles& files = setup.source.indexed_files();
  const auto count = std::ssize(setup.StringsAt(files.paths()));
  const auto* table = setup.Find<Tensor>(files.counts());
  if (count == 0 || !table || table->dtype() != DType::kInt64 ||
      table->shape() != Shape{count, 3}) {
    return MismatchedData();
  }
  std::vector<CountedFile> counted = ToCountedFiles(*table);
  uint64_t left = setup.source.length();
  for (const CountedFile& file : counted) {
    if (file.records > left) return MismatchedData();
    left -= file.records;
  }
  if (left > 0) return MismatchedData();
  v1::Format format = files.format();
  HR_ASSIGN_OR_RETURN(const FormatKind* kind, FindFormat(format));
  HR_RETURN_IF_ERROR(CheckFormat(format));
  HR_ASSIGN_OR_RETURN(auto urls, setup.UrlsAt(files.has_open(), files.open()));
  std::vector<FileInfo> unpacked;
  for (auto file = counted.begin(); const std::string& path : setup.StringsAt(files.paths())) {
    if (const uint64_t bytes = (file++)->unpacked_bytes) unpacked.push_back({path, bytes});
  }
  HR_RETURN_IF_ERROR(WithContext(CheckRoomToUnpack(*setup.disk_cache, unpacked), kind->name()));
  setup.label = kind->name();
  const auto source = std::make_shared<IndexedFileSource>(setup, *kind, std::move(format),
                                                          *setup.Find<Tensor>(files.paths()),
                                                          std::move(counted), std::move(urls));
  return Source{.describer = source, .indexed = source};
}

const bool kIndexedFilesRegistered =
    RegisterSource(v1::Source::kIndexedFiles, {.name = "files",
                                               .access = Access::kRandom,
                                               .has_files = true,
                                               .identify = IdentifyIndexedFiles,
                                               .build = BuildIndexedFiles});

}  // namespace
}  // namespace headrace
