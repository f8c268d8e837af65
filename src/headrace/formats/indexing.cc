#include "headrace/formats/indexing.h"

#include <algorithm>
#include <future>

#include "absl/cleanup/cleanup.h"
#include "headrace/base/blocking_read.h"
#include "headrace/formats/index_store.h"
#include "headrace/formats/record_file.h"
#include "headrace/io/mapping_guard.h"
#include "headrace/io/url.h"

namespace headrace {
namespace {

constexpr uint64_t kIndexedByDefaultBytesMax = uint64_t{16} << 30;
// Network file systems and URLs answer many reads in the time of one.
constexpr int kIndexThreadsMin = 4;
constexpr int kIndexThreadsMax = 32;
constexpr std::chrono::milliseconds kIndexPoll(100);
constexpr std::chrono::seconds kSlowRead(5);
constexpr std::chrono::seconds kStopTimeMax(1);

// It owns all that it uses, since a read that never returns leaves it behind.
class Indexer {
 public:
  Indexer(v1::Format format, std::span<const File> files, const IndexOptions& options)
      : format_(std::move(format)),
        files_(files.begin(), files.end()),
        indexing_(options.indexing),
        cache_folder_(options.cache_folder),
        counted_(files.size()),
        unbuilt_(files.size()),
        threads_("headrace-index",
                 std::clamp(AvailableCpus(), kIndexThreadsMin, kIndexThreadsMax) - 1) {}

  StatusOr<std::optional<Tensor>> Run() {
    HR_RETURN_IF_ERROR(ForEachFile(&Indexer::Look));
    if (is_declined_) return std::nullopt;
    if (total_ > 0) RemoveUnusedIndexes(cache_folder_);
    HR_RETURN_IF_ERROR(ForEachFile(&Indexer::Build));
    const std::string_view bytes(reinterpret_cast<const char*>(counted_.data()),
                                 std::span(counted_).size_bytes());
    return Tensor(DType::kInt64, {std::ssize(counted_), 3}, Buffer::CopyOf(bytes));
  }

  // These two may be called while Run runs.
  void Stop() { stop_.request_stop(); }
  Status Poll(const IndexOptions& options) const {
    std::optional<BlockingRead::Report> read = BlockingRead::Longest();
    const auto is_read = [&](const File& file) { return file.info().path == read->name; };
    const Duration patience = std::min<Duration>(kSlowRead, options.read_time_max);
    if (read && (read->lasted < patience || std::ranges::none_of(files_, is_read))) read.reset();
    options.poll(done_, total_, read ? RedactUrl(read->name) : "");
    if (!read || read->lasted < options.read_time_max) return {};
    return Error(StatusCode::kDeadlineExceeded, "gave up after ",
                 std::chrono::duration<double>(options.read_time_max).count(),
                 " s of waiting for storage to answer a read of ", RedactUrl(read->name));
  }

 private:
  Status ForEachFile(Status (Indexer::*work)(size_t)) {
    return threads_.ParallelFor(files_.size(), [&](size_t i) {
      return stop_.stop_requested() || is_declined_ ? Status() : (this->*work)(i);
    });
  }

  Status Look(size_t i) {
    const File file = files_[i].WithStop(stop_.get_token());
    if (indexing_ == Indexing::kBeside && !file.is_local()) {
      return InvalidArgument(RedactUrl(file.info().path), ": only a local file can get an index ",
                             "beside it; index it before you upload it, and upload both");
    }
    HR_ASSIGN_OR_RETURN(IndexStore store, IndexStore::For(format_, file, cache_folder_));
    auto index = indexing_ == Indexing::kBeside ? std::nullopt : store.Find();
    if (index && !Count(i, *index).ok()) index.reset();
    bool is_plain = index && index->is_plain();
    // The first file shows options that do not fit the data, such as a column that it lacks.
    if (!index || i == 0) {
      HR_ASSIGN_OR_RETURN(const auto records, RecordFile::Open(format_, file, {.end = 0}));
      is_plain = records->is_plain();
    }
    if (!index) {
      total_ += store.file_size();
      unbuilt_[i] = std::move(store);
    }
    if (!is_plain && indexing_ == Indexing::kByDefault) is_declined_ = true;
    return {};
  }

  Status Build(size_t i) {
    std::optional<IndexStore>& store = unbuilt_[i];
    if (!store) return {};
    HR_ASSIGN_OR_RETURN(const RecordIndex index, indexing_ == Indexing::kBeside
                                                     ? store->BuildBeside(threads_, done_)
                                                     : store->Build(threads_, done_));
    return Count(i, index);
  }

  // Fails if the index is damaged.
  Status Count(size_t i, const RecordIndex& index) {
    counted_[i] = {index.file().size, index.records()};
    if (index.is_plain() || index.records() == 0) return {};
    std::vector<RecordPlace> last;
    MappingGuard::Arm();
    HR_RETURN_IF_ERROR(index.Find(std::array{index.records() - 1}, last));
    counted_[i].unpacked_bytes = last[0].end;
    return {};
  }

  const v1::Format format_;
  const std::vector<File> files_;
  const Indexing indexing_;
  const std::string cache_folder_;
  std::vector<CountedFile> counted_;
  std::vector<std::optional<IndexStore>> unbuilt_;
  std::atomic<bool> is_declined_ = false;
  ScanProgress done_ = 0;
  ScanProgress total_ = 0;
  std::stop_source stop_;
  ThreadPool threads_;  // Last, so that it is joined while the rest lives.
};

bool MayIndexByDefault(std::span<const File> files) {
  uint64_t total = 0;
  for (const File& file : files) total += file.info().size.value_or(0);
  return total <= kIndexedByDefaultBytesMax && std::ranges::all_of(files, &File::is_local);
}

}  // namespace

StatusOr<std::optional<Tensor>> IndexFiles(const v1::Format& format, std::span<const File> files,
                                           const IndexOptions& options) {
  if (options.indexing == Indexing::kByDefault && !MayIndexByDefault(files)) return std::nullopt;
  const auto indexer = std::make_shared<Indexer>(format, files, options);
  const auto promise = std::make_shared<std::promise<StatusOr<std::optional<Tensor>>>>();
  auto result = promise->get_future();
  std::thread thread =
      NamedThread("headrace-index", [indexer, promise] { promise->set_value(indexer->Run()); });
  const absl::Cleanup end = [&] {
    indexer->Stop();
    const bool has_ended =
        !result.valid() || result.wait_for(kStopTimeMax) == std::future_status::ready;
    has_ended ? thread.join() : thread.detach();
  };
  while (result.wait_for(kIndexPoll) != std::future_status::ready) {
    HR_RETURN_IF_ERROR(indexer->Poll(options));
  }
  return result.get();
}

std::vector<CountedFile> ToCountedFiles(const Tensor& table) {
  std::vector<CountedFile> files(table.data().size() / sizeof(CountedFile));
  table.data().view().copy(reinterpret_cast<char*>(files.data()), std::span(files).size_bytes());
  return files;
}

}  // namespace headrace
