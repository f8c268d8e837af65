// The records of files, in any format of formats/.
#include <algorithm>

#include "headrace/formats/record_file.h"
#include "headrace/formats/splits.h"
#include "headrace/pipeline/identity.h"
#include "headrace/pipeline/listed_files.h"
#include "headrace/pipeline/registry.h"
#include "headrace/sources/row_collector.h"

namespace headrace {
namespace {

// A block of rows ends after either.
constexpr size_t kBlockRowsMax = 2048;
constexpr uint64_t kBlockFileBytes = 256 << 10;

class FileSource final : public Splits, public Describer {
 public:
  FileSource(const v1::Source& source, const FormatKind& kind, v1::Format format, Tensor paths,
             std::vector<FileSplit> splits, std::shared_ptr<const UrlReader> urls)
      : kind_(kind),
        format_(std::move(format)),
        listed_(source, std::move(urls)),
        paths_(std::move(paths)),
        splits_(std::move(splits)) {}

  CursorPtr Open(uint64_t split, uint64_t pass) const override {
    return std::make_unique<FileCursor>(*this, split, pass);
  }

  bool HasRows() const override { return kind_.has_columns; }

  std::string DescribeOrigin(const Origin& origin) const override {
    return DescribePlace(kind_.unit, paths_.strings()[splits_[origin.split].file],
                         {origin.offset, origin.index}, SpanOf(origin.split).counted_from);
  }

  StatusOr<Provenance> FindInSource(const Origin& origin, const Context&) const override {
    const bool is_counted = SpanOf(origin.split).counted_from == 0;
    return Provenance{.files = {FilePlace::OfRecord(
                          paths_.strings()[splits_[origin.split].file], kind_.unit,
                          is_counted ? std::optional(origin.index) : std::nullopt, origin.offset)}};
  }

 private:
  class FileCursor final : public Cursor {
   public:
    FileCursor(const FileSource& source, uint64_t split, uint64_t pass)
        : source_(source), split_(split), pass_(pass), span_(source.SpanOf(split)) {}

    Status Read(size_t count, Samples& out, const Context& context) override {
      HR_RETURN_IF_ERROR(Start(context));
      for (; count > 0; --count) {
        HR_ASSIGN_OR_RETURN(std::optional<Record> record, file_->Next());
        if (!record) break;
        Sample& sample = out.emplace_back();
        Name(record->start, sample);
        HR_RETURN_IF_ERROR(Attempt(sample, context, [&] { return record->value.status(); }));
        if (record->value.ok()) sample.value = *std::move(record->value);
      }
      return {};
    }

    // A cursor is asked either for samples or for rows, never for both.
    bool HasRows() const override { return source_.HasRows(); }
    Status ReadRows(size_t count, RowRefs& out, const Context& context) override {
      HR_RETURN_IF_ERROR(Start(context));
      for (; count > 0; --count) {
        if (next_ == ahead_.size() && !ending_) ReadAhead(context);
        if (next_ == ahead_.size()) {
          after_taken_ = file_->Tell();
          return *ending_;
        }
        auto& [row, after] = ahead_[next_++];
        if (!context.keeps_faults) HR_RETURN_IF_ERROR(row.block->fault);
        out.push_back(std::move(row));
        after_taken_ = after;
      }
      return {};
    }

    // Offsets count unpacked bytes, so a compressed file seems further on than it is.
    void Mark(LaneMarks& marks) const override {
      const FileSplit& split = source_.splits_[split_];
      const uint64_t end = std::min(span_.end, split.size);
      const uint64_t offset = Here().offset;
      if (split.size == kFileEnd || offset >= end) return;
      marks.unread =
          static_cast<double>(end - offset) / static_cast<double>(end - split.from.offset);
    }

    void Save(Position& position) const override {
      const Cut cut = Here();
      position.insert(position.end(), {cut.offset, cut.record});
    }

    Status Restore(PositionReader& position, const Context&) override {
      span_.from.offset = std::max(span_.from.offset, position.Next());
      span_.from.record = position.Next();
      return {};
    }

   private:
    Cut Here() const { return after_taken_.value_or(file_ ? file_->Tell() : span_.from); }

    Status Start(const Context& context) {
      if (file_) return {};
      span_.stops_at_bad_record = !context.keeps_faults;
      HR_ASSIGN_OR_RETURN(file_, source_.OpenFile(split_, span_, context.stop));
      return {};
    }

    // Keys come from the file and the offset, so randomness does not depend on the cuts.
    template <typename Item>
    void Name(const Cut& start, Item& item) const {
      item.key = MixKey(pass_, source_.splits_[split_].file, start.offset);
      item.identity = MixKey(source_.splits_[split_].file, start.offset);
      item.origin = {.split = split_, .index = start.record, .offset = start.offset};
    }

    // Reads the next block. An error is held back until the rows before it have been taken.
    void ReadAhead(const Context& context) {
      ahead_.clear();
      next_ = 0;
      RowCollector collector;
      file_->CollectInto(&collector.builder());
      const uint64_t end = file_->Tell().offset + kBlockFileBytes;
      while (ahead_.size() < kBlockRowsMax && file_->Tell().offset < end) {
        StatusOr<std::optional<Record>> record = file_->Next();
        if (!record.ok() || !*record) {
          ending_ = record.status();
          break;
        }
        const bool is_last = !(*record)->value.ok() && !context.keeps_faults;
        RowRef& row = ahead_.emplace_back(RowRef(), file_->Tell()).first;
        Name((*record)->start, row);
        collector.Assign(std::move((*record)->value), row);
        if (is_last) break;
      }
      file_->CollectInto(nullptr);
      std::move(collector).Finish();
    }

    const FileSource& source_;
    uint64_t split_;
    uint64_t pass_;
    Span span_;
    std::unique_ptr<RecordFile> file_;           // Null until it is read.
    std::vector<std::pair<RowRef, Cut>> ahead_;  // Each with the place after it.
    size_t next_ = 0;
    std::optional<Cut> after_taken_;  // Set once rows have been read.
    std::optional<Status> ending_;    // What follows `ahead_`, if no more rows do.
  };

  Span SpanOf(uint64_t split) const {
    const Cut& from = splits_[split].from;
    return {.from = from,
            .end = EndOf(splits_, split),
            .counted_from = kind_.cutting == Cutting::kAnywhere ? from.offset : 0};
  }

  StatusOr<std::unique_ptr<RecordFile>> OpenFile(uint64_t split, const Span& span,
                                                 const std::stop_token& stop) const {
    const FileSplit& row = splits_[split];
    const auto size = row.size == kFileEnd ? std::nullopt : std::optional(row.size);
    HR_ASSIGN_OR_RETURN(File file, listed_.Open(row.file, paths_.strings()[row.file], size, stop));
    return RecordFile::Open(format_, std::move(file), span);
  }

  const FormatKind& kind_;
  v1::Format format_;
  ListedFiles listed_;
  Tensor paths_;
  std::vector<FileSplit> splits_;
};

void IdentifyFiles(v1::Source& source, const Attachments& attachments, v1::ValueDigest&) {
  AddSampledFiles(source, "", attachments.StringsAt(source.files().paths()));
}

StatusOr<Source> BuildFiles(SourceSetup& setup) {
  const v1::Source::Files& files = setup.source.files();
  const auto* paths = setup.Find<Tensor>(files.paths());
  const auto* splits = setup.Find<Tensor>(files.splits());
  if (!paths || !splits || splits->dtype() != DType::kInt64 ||
      splits->shape() != Shape{static_cast<int64_t>(setup.source.length()), 4}) {
    return MismatchedData();
  }
  v1::Format format = files.format();
  HR_ASSIGN_OR_RETURN(const FormatKind* kind, FindFormat(format));
  HR_RETURN_IF_ERROR(CheckFormat(format));
  HR_ASSIGN_OR_RETURN(auto urls, setup.UrlsAt(files.has_open(), files.open()));
  std::vector<FileSplit> rows = ToFileSplits(*splits);
  for (const FileSplit& row : rows) {
    if (row.file >= paths->strings().size()) return InvalidArgument("a split has no file");
  }
  setup.label = kind->name();
  std::vector<double> sizes = SizesOf(rows);
  auto source = std::make_shared<FileSource>(setup.source, *kind, std::move(format), *paths,
                                             std::move(rows), std::move(urls));
  return Source{.describer = source, .splits = source, .split_sizes = std::move(sizes)};
}

const bool kFilesRegistered = RegisterSource(v1::Source::kFiles, {
                                                                     .name = "files",
                                                                     .access = Access::kSplits,
                                                                     .has_files = true,
                                                                     .identify = IdentifyFiles,
                                                                     .build = BuildFiles,
                                                                 });

}  // namespace
}  // namespace headrace
