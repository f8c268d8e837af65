// The records of files, in any format of formats/.
#include <algorithm>

#include "headrace/formats/record_file.h"
#include "headrace/formats/splits.h"
#include "headrace/pipeline/identity.h"
#include "headrace/pipeline/listed_files.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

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

  std::string DescribeOrigin(const Origin& origin) const override {
    return DescribePlace(kind_.unit, paths_.strings()[splits_[origin.split].file],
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
        Sample& sample = out.emplace_back();
        // Keys come from the file and the offset, so randomness does not depend on the cuts.
        sample.key = MixKey(pass_, source_.splits_[split_].file, offset);
        sample.identity = MixKey(source_.splits_[split_].file, offset);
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
  auto source = std::make_shared<FileSource>(setup.source, *kind, std::move(format), *paths,
                                             std::move(rows), std::move(urls));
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
