#include "headrace/formats/indexing.h"

#include <algorithm>
#include <future>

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

class Indexer {
 public:
  Indexer(const v1::Format& format, std::span<const File> files, const IndexOptions& options)
      : format_(format),
        files_(files),
        options_(options),
        counted_(files.size()),
        unbuilt_(files.size()),
        threads_("headrace-index",
                 std::clamp(AvailableCpus(), kIndexThreadsMin, kIndexThreadsMax)) {}
  ~Indexer() { stop_.request_stop(); }

  StatusOr<std::optional<Tensor>> Run() {
    HR_RETURN_IF_ERROR(ForEachFile(&Indexer::Look));
    if (is_declined_) return std::nullopt;
    if (total_ > 0) RemoveUnusedIndexes(options_.cache_folder);
    HR_RETURN_IF_ERROR(ForEachFile(&Indexer::Build));
    const std::string_view bytes(reinterpret_cast<const char*>(counted_.data()),
                                 std::span(counted_).size_bytes());
    return Tensor(DType::kInt64, {std::ssize(counted_), 3}, Buffer::CopyOf(bytes));
  }

 private:
  // The caller's thread stays free to poll.
  Status ForEachFile(Status (Indexer::*work)(size_t)) {
    const auto done = std::make_shared<std::promise<Status>>();
    const std::shared_future<Status> result = done->get_future();
    threads_.Post([this, work, done] {
      done->set_value(threads_.ParallelFor(files_.size(), [&](size_t i) {
        return stop_.stop_requested() || is_declined_ ? Status() : (this->*work)(i);
      }));
    });
    while (result.wait_for(kIndexPoll) != std::future_status::ready) options_.poll(done_, total_);
    return result.get();
  }

  Status Look(size_t i) {
    const File file = files_[i].WithStop(stop_.get_token());
    if (options_.indexing == Indexing::kBeside && !file.is_local()) {
      return InvalidArgument(RedactUrl(file.info().path), ": only a local file can get an index ",
                             "beside it; index it before you upload it, and upload both");
    }
    HR_ASSIGN_OR_RETURN(IndexStore store, IndexStore::For(format_, file, options_.cache_folder));
    auto index = options_.indexing == Indexing::kBeside ? std::nullopt : store.Find();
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
    if (!is_plain && options_.indexing == Indexing::kByDefault) is_declined_ = true;
    return {};
  }

  Status Build(size_t i) {
    std::optional<IndexStore>& store = unbuilt_[i];
    if (!store) return {};
    HR_ASSIGN_OR_RETURN(const RecordIndex index, options_.indexing == Indexing::kBeside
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

  const v1::Format& format_;
  std::span<const File> files_;
  const IndexOptions& options_;
  std::vector<CountedFile> counted_;
  std::vector<std::optional<IndexStore>> unbuilt_;
  std::atomic<bool> is_declined_ = false;
  ScanProgress done_ = 0;
  ScanProgress total_ = 0;
  std::stop_source stop_;
  ThreadPool threads_;  // Last, so that it is joined while the rest lives.
};

}  // namespace

bool MayIndexByDefault(std::span<const File> files) {
  uint64_t total = 0;
  for (const File& file : files) total += file.info().size.value_or(0);
  return total <= kIndexedByDefaultBytesMax && std::ranges::all_of(files, &File::is_local);
}

StatusOr<std::optional<Tensor>> IndexFiles(const v1::Format& format, std::span<const File> files,
                                           const IndexOptions& options) {
  if (options.indexing == Indexing::kByDefault && !MayIndexByDefault(files)) return std::nullopt;
  return Indexer(format, files, options).Run();
}

std::vector<CountedFile> ToCountedFiles(const Tensor& table) {
  std::vector<CountedFile> files(table.data().size() / sizeof(CountedFile));
  table.data().view().copy(reinterpret_cast<char*>(files.data()), std::span(files).size_bytes());
  return files;
}

}  // namespace headrace
