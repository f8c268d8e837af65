// arrow: the rows of Arrow IPC files. The host decodes each record batch once, into a block that
// reads the mapped file. From then on, rows are gathered without it.
#include <algorithm>
#include <cstring>
#include <set>

#include "headrace/base/blocking_read.h"
#include "headrace/formats/arrow/ipc_layout.h"
#include "headrace/io/file_mapping.h"
#include "headrace/io/url.h"
#include "headrace/pipeline/block_cache.h"
#include "headrace/pipeline/identity.h"
#include "headrace/pipeline/listed_files.h"
#include "headrace/pipeline/registry.h"
#include "headrace/pipeline/stage_times.h"

namespace headrace::arrow {
namespace {

constexpr size_t kCacheBytesInOrder = 64 << 20;
constexpr size_t kCacheBytesShuffled = 512 << 20;
// A shuffle comes back to every block all the time. Beyond this, those that had to be fetched,
// decompressed or converted are kept on disk.
constexpr int64_t kHeapBytesShuffled = 256 << 20;
// What a block with a mapping of its own counts for, which keeps the number of mappings low.
constexpr size_t kOwnMappingBytes = 64 << 10;

// A row of the constant. They are sorted by file, and then in the order of IpcLayout.
struct FileMessage {
  uint64_t file;
  IpcMessage message;
};

// Where the record batches are.
struct Catalog {
  static StatusOr<Catalog> Of(const SourceSetup& setup) {
    const v1::Source::Arrow& arrow = setup.source.arrow();
    const std::span<const std::string> paths = setup.StringsAt(arrow.paths());
    const auto* sizes = setup.Find<Tensor>(arrow.sizes());
    const auto* table = setup.Find<Tensor>(arrow.messages());
    if (!sizes || !table || sizes->data().size() != paths.size() * sizeof(uint64_t) ||
        table->data().size() % sizeof(FileMessage) != 0) {
      return MismatchedData();
    }
    Catalog catalog;
    for (size_t i = 0; i < paths.size(); ++i) {
      uint64_t size = 0;
      std::memcpy(&size, sizes->data().data() + i * sizeof size, sizeof size);
      catalog.files.push_back({paths[i], size});
    }
    for (size_t at = 0; at < table->data().size(); at += sizeof(FileMessage)) {
      FileMessage entry{};
      std::memcpy(&entry, table->data().data() + at, sizeof entry);
      if (!catalog.Add(entry)) return MismatchedData();
    }
    if (catalog.starts.back() != setup.source.length()) return MismatchedData();
    return catalog;
  }

  bool Add(const FileMessage& entry) {
    const IpcMessage& message = entry.message;
    if (entry.file >= files.size()) return false;
    const uint64_t size = *files[entry.file].size;
    if (message.offset > size || message.size > size - message.offset) return false;
    if (message.kind != IpcMessage::Kind::kRows) {
      dictionaries.push_back(entry);
    } else if (static_cast<uint64_t>(message.number) > kLengthMax - starts.back()) {
      return false;
    } else if (message.number > 0) {
      batches.push_back({entry.file, RangeOf(message), dictionaries.size()});
      starts.push_back(starts.back() + message.number);
    }
    return true;
  }

  static ByteRange RangeOf(const IpcMessage& message) {
    return {message.offset, message.offset + message.size};
  }

  size_t BatchWith(uint64_t row) const {
    return std::ranges::upper_bound(starts, row) - starts.begin() - 1;
  }

  // The dictionaries that are in force for the batch, and then the batch.
  std::vector<ByteRange> MessagesOf(size_t number) const {
    const Batch& batch = batches[number];
    std::vector<ByteRange> ranges = {batch.range};
    std::set<int64_t> complete;
    for (size_t i = batch.dictionaries_before; i > 0 && dictionaries[i - 1].file == batch.file;
         --i) {
      const IpcMessage& message = dictionaries[i - 1].message;
      if (complete.contains(message.number)) continue;
      ranges.push_back(RangeOf(message));
      if (message.kind == IpcMessage::Kind::kDictionary) complete.insert(message.number);
    }
    std::ranges::reverse(ranges);
    return ranges;
  }

  struct Batch {
    size_t file;
    ByteRange range;
    size_t dictionaries_before;
  };

  std::vector<FileInfo> files;
  std::vector<Batch> batches;
  std::vector<uint64_t> starts = {0};  // Each batch's first row, and then the number of rows.
  std::vector<FileMessage> dictionaries;
};

class ArrowSource final : public BlockSource {
 public:
  ArrowSource(const SourceSetup& setup, Catalog catalog, const Function& reader)
      : catalog_(std::move(catalog)),
        listed_(setup.source, reader.Urls()),
        decoder_(reader.Blocks()),
        cache_folder_(setup.cache.folder),
        mappings_(catalog_.files.size()),
        cache_(catalog_.batches.size(),
               setup.is_shuffled ? kCacheBytesShuffled : kCacheBytesInOrder),
        heap_room_(setup.is_shuffled ? std::optional(kHeapBytesShuffled) : std::nullopt) {}

 private:
  Status Locate(std::span<RowRef> rows, Allocator&, const Context& context) const override {
    std::vector<size_t> numbers;  // The batch of each run of rows.
    std::vector<size_t> run_starts;
    for (size_t i = 0; i < rows.size(); ++i) {
      const uint64_t index = rows[i].origin.index;
      if (numbers.empty() || index < catalog_.starts[numbers.back()] ||
          index >= catalog_.starts[numbers.back() + 1]) {
        numbers.push_back(catalog_.BatchWith(index));
        run_starts.push_back(i);
      }
      rows[i].number = index - catalog_.starts[numbers.back()];
    }
    run_starts.push_back(rows.size());
    HR_ASSIGN_OR_RETURN(const std::vector<BlockCache::BlockPtr> blocks, Blocks(numbers, context));
    for (size_t run = 0; run < blocks.size(); ++run) {
      for (size_t i = run_starts[run]; i < run_starts[run + 1]; ++i) rows[i].block = blocks[run];
    }
    return {};
  }

  StatusOr<std::vector<BlockCache::BlockPtr>> Blocks(std::span<const size_t> numbers,
                                                     const Context& context) const {
    std::vector<size_t> files;
    for (const size_t number : numbers) files.push_back(catalog_.batches[number].file);
    std::ranges::sort(files);
    files.erase(std::unique(files.begin(), files.end()), files.end());
    bool has_urls = false;
    for (const size_t number : files) {
      const StatusOr<File> file = Open(number, context);
      if (!file.ok()) return WithContext(file.status(), "arrow");
      has_urls |= !file->is_local();
    }
    MappingGuard::Arm();

    std::vector<BlockCache::BlockPtr> blocks = cache_.Find(numbers);
    const auto fill = [&](size_t i) -> Status {
      if (blocks[i]) return {};
      HR_RETURN_IF_ERROR(context.Check());
      HR_ASSIGN_OR_RETURN(blocks[i],
                          cache_.FindOrLoad(numbers[i], [&] { return Load(numbers[i], context); }));
      return {};
    };
    if (has_urls && std::ranges::count(blocks, nullptr) > 1) {
      HR_RETURN_IF_ERROR(Stopwatch::ParallelFor(context.threads, blocks.size(), fill));
    }
    for (size_t i = 0; i < blocks.size(); ++i) HR_RETURN_IF_ERROR(fill(i));
    return blocks;
  }

  StatusOr<File> Open(size_t number, const Context& context) const {
    const FileInfo& info = catalog_.files[number];
    return listed_.Open(number, info.path, info.size, context.stop);
  }

  StatusOr<BlockCache::Loaded> Load(size_t number, const Context& context) const {
    const Catalog::Batch& batch = catalog_.batches[number];
    const FileInfo& info = catalog_.files[batch.file];
    const BlockingRead blocking(info.path);
    HR_ASSIGN_OR_RETURN(File file, Open(batch.file, context));
    const std::vector<ByteRange> ranges = catalog_.MessagesOf(number);
    BlockReader::Messages messages{.file = batch.file, .batch = number, .folder = cache_folder_};
    if (heap_room_) messages.heap_bytes_max = std::max<int64_t>(*heap_room_ - heap_bytes_, 0);
    auto block = std::make_shared<ColumnBlock>();
    size_t bytes = 0;
    if (file.is_local()) {
      const auto mapping = mappings_.Get(batch.file, info);
      if (!mapping.ok()) return AsWorkerFault(WithContext(mapping.status(), "arrow"));
      if (mapping->use_count() == 1) bytes = kOwnMappingBytes;
      const Buffer all(std::const_pointer_cast<FileMapping>(*mapping),
                       const_cast<char*>((*mapping)->view().data()), (*mapping)->view().size());
      for (const auto& [start, end] : ranges)
        messages.bytes.push_back(all.Slice(start, end - start));
      messages.are_mapped = true;
      block->check = [mapping = *mapping] {
        const Status status = mapping->Check();
        return status.ok() ? status : AsWorkerFault(status);
      };
    } else {
      HR_ASSIGN_OR_RETURN(messages.bytes, file.ReadAt(ranges));
    }
    const StatusOr<DecodedBlock> decoded = decoder_->Decode(messages);
    if (block->check) HR_RETURN_IF_ERROR(block->check());
    const auto place = [&] {
      return absl::StrCat("arrow: ", RedactUrl(info.path), ", the record batch at byte ",
                          batch.range.start);
    };
    if (!decoded.ok()) return WithContext(decoded.status(), place());
    if (decoded->rows != catalog_.starts[number + 1] - catalog_.starts[number]) {
      return AsWorkerFault(DataError(place(), ": it has changed since the file was listed"));
    }
    block->values = decoded->values;
    heap_bytes_ += static_cast<int64_t>(decoded->heap_bytes);
    return BlockCache::Loaded{std::move(block),
                              bytes + decoded->heap_bytes + decoded->overhead_bytes};
  }

  std::string Label(uint64_t index) const override {
    return catalog_.files[catalog_.batches[catalog_.BatchWith(index)].file].path;
  }
  StatusOr<FilePlaces> FindInFiles(uint64_t index, const Context&) const override {
    const std::vector<Catalog::Batch>& batches = catalog_.batches;
    const size_t file = batches[catalog_.BatchWith(index)].file;
    const auto first = std::ranges::lower_bound(batches, file, {}, &Catalog::Batch::file);
    return FilePlaces{
        {.path = Label(index), .record = index - catalog_.starts[first - batches.begin()]}};
  }

  Catalog catalog_;
  ListedFiles listed_;
  std::shared_ptr<const BlockReader> decoder_;
  std::string cache_folder_;
  KeptMappings mappings_;
  mutable BlockCache cache_;
  std::optional<int64_t> heap_room_;
  mutable std::atomic<int64_t> heap_bytes_ = 0;  // Of all blocks so far.
};

void Identify(v1::Source& source, const Attachments& attachments, v1::ValueDigest&) {
  AddSampledFiles(source, "", attachments.StringsAt(source.arrow().paths()));
}

StatusOr<Source> Build(SourceSetup& setup) {
  HR_ASSIGN_OR_RETURN(Catalog catalog, Catalog::Of(setup));
  HR_ASSIGN_OR_RETURN(const auto reader, setup.FunctionAt(setup.source.arrow().open()));
  if (!reader->Blocks()) return MismatchedData();
  return AsSource(std::make_shared<ArrowSource>(setup, std::move(catalog), *reader));
}

const bool kRegistered = RegisterSource(v1::Source::kArrow, {.name = "arrow",
                                                             .access = Access::kRandom,
                                                             .has_files = false,
                                                             .identify = Identify,
                                                             .build = Build});

}  // namespace
}  // namespace headrace::arrow
