// The records of files, in any format of formats/.
#include <algorithm>

#include "headrace/formats/record_file.h"
#include "headrace/pipeline/host_files.h"
#include "headrace/pipeline/identity.h"
#include "headrace/pipeline/listed_files.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

// A row of the table of splits.
struct SplitRow {
  uint64_t file;
  uint64_t size;  // kFileEnd if it is not known.
  Cut from;
};

class FileSource final : public Splits, public Describer {
 public:
  FileSource(const v1::Source& source, Tensor paths, std::vector<SplitRow> rows,
             std::shared_ptr<const Function> open)
      : format_(source.files().format()),
        listed_(source),
        paths_(std::move(paths)),
        rows_(std::move(rows)),
        host_(open ? std::make_unique<HostFiles>(std::move(open)) : nullptr) {}

  CursorPtr Open(uint64_t split, uint64_t pass) const override {
    return std::make_unique<FileCursor>(*this, split, pass);
  }

  std::string DescribeOrigin(const Origin& origin) const override {
    return DescribePlace(format_, paths_.strings()[rows_[origin.split].file],
                         {origin.offset, origin.index}, SpanOf(origin.split).counted_from);
  }

 private:
  class FileCursor final : public Cursor {
   public:
    FileCursor(const FileSource& source, uint64_t split, uint64_t pass)
        : source_(source), split_(split), pass_(pass), span_(source.SpanOf(split)) {}

    Status Read(size_t count, Samples& out, const Context& context) override {
      if (!file_) {
        span_.stops_at_bad_record = !context.keeps_faults;
        HR_ASSIGN_OR_RETURN(file_, source_.OpenFile(split_, span_, context.stop));
      }
      for (; count > 0; --count) {
        HR_ASSIGN_OR_RETURN(std::optional<Record> record, file_->Next());
        if (!record) break;
        const auto [offset, number] = record->start;
        // So a sample's randomness does not depend on how its file is cut.
        Sample& sample = out.emplace_back();
        sample.key = MixKey(pass_, source_.rows_[split_].file, offset);
        sample.identity = MixKey(source_.rows_[split_].file, offset);
        sample.origin = {.split = split_, .index = number, .offset = offset};
        HR_RETURN_IF_ERROR(Attempt(sample, context, [&] { return record->value.status(); }));
        if (record->value.ok()) sample.value = *std::move(record->value);
      }
      return {};
    }

    void Save(Position& position) const override {
      const Cut cut = file_ ? file_->Tell() : span_.from;
      position.insert(position.end(), {cut.offset, cut.record});
    }

    Status Restore(PositionReader& position, const Context&) override {
      span_.from.offset = std::max(span_.from.offset, position.Next());
      span_.from.record = position.Next();
      return {};
    }

   private:
    const FileSource& source_;
    uint64_t split_;
    uint64_t pass_;
    Span span_;
    std::unique_ptr<RecordFile> file_;  // Null until it is read.
  };

  Span SpanOf(uint64_t split) const {
    const SplitRow& row = rows_[split];
    const bool is_last = split + 1 == rows_.size() || rows_[split + 1].file != row.file;
    return {.from = row.from,
            .end = is_last ? kFileEnd : rows_[split + 1].from.offset,
            .counted_from = CutsAnywhere(format_) ? row.from.offset : 0};
  }

  StatusOr<std::unique_ptr<RecordFile>> OpenFile(uint64_t split, const Span& span,
                                                 const std::stop_token& stop) const {
    const SplitRow& row = rows_[split];
    File file{.path = paths_.strings()[row.file], .version = listed_.TagOf(row.file)};
    if (row.size != kFileEnd) file.size = row.size;
    const FileSystem& files = HostFiles::For(file.path, host_.get());
    if (&files == &LocalFiles()) HR_RETURN_IF_ERROR(listed_.Check(row.file, file.path, file.size));
    return RecordFile::Open(format_, files, std::move(file), span, stop);
  }

  v1::Format format_;
  ListedFiles listed_;
  Tensor paths_;
  std::vector<SplitRow> rows_;
  std::unique_ptr<const HostFiles> host_;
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
  std::shared_ptr<const Function> open;
  if (files.has_open()) {
    HR_ASSIGN_OR_RETURN(open, setup.FunctionAt(files.open()));
  }
  std::vector<SplitRow> rows(splits->data().size() / sizeof(SplitRow));
  splits->data().view().copy(reinterpret_cast<char*>(rows.data()), rows.size() * sizeof(SplitRow));
  for (const SplitRow& row : rows) {
    if (row.file >= paths->strings().size()) return InvalidArgument("a split has no file");
  }
  const auto* format = v1::Format::descriptor()->FindFieldByNumber(files.format().kind_case());
  if (format) setup.label = format->name();
  auto source =
      std::make_shared<FileSource>(setup.source, *paths, std::move(rows), std::move(open));
  return Source{.describer = source, .splits = source};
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
