// tokens: windows or documents of files of token ids.
#include <algorithm>

#include "headrace/base/host_limits.h"
#include "headrace/formats/arrays/little_endian.h"
#include "headrace/io/url.h"
#include "headrace/pipeline/column_block.h"
#include "headrace/pipeline/identity.h"
#include "headrace/pipeline/range_reader.h"
#include "headrace/pipeline/registry.h"
#include "headrace/sources/token_layout.h"

namespace headrace::tokens {
namespace {

using Settings = v1::Source::Tokens;
using Rows = std::span<const RowRef>;
using Pieces = std::vector<RangeReader::Piece>;

constexpr int64_t kWindowMax = int64_t{1} << 30;

// Some tokens of the text that all files make.
struct Run {
  uint64_t position = 0;
  uint64_t count = 0;
};

bool HasMark(const Settings& settings) { return settings.has_eos() || settings.has_bos(); }

uint64_t CountWindows(const Settings& settings, uint64_t tokens) {
  const uint64_t overlap = settings.overlap();
  const uint64_t step = settings.length() - overlap;
  const uint64_t fresh = tokens - std::min(tokens, overlap);
  return settings.keeps_remainder() ? DivideUp(fresh, step) : fresh / step;
}

// Samples are dicts with the one key "ids".
class TokenSource : public BlockSource {
 public:
  TokenSource(const v1::Source& source, Layout layout, std::shared_ptr<const UrlReader> urls)
      : layout_(std::move(layout)), reader_(source, layout_.files, std::move(urls)) {}

 protected:
  const Layout& layout() const { return layout_; }
  const RangeReader& reader() const { return reader_; }

 private:
  // One for each row, within the text.
  virtual StatusOr<std::vector<Run>> FindRuns(Rows rows, const Context&) const = 0;

  Status Locate(std::span<RowRef> rows, Allocator& allocator,
                const Context& context) const override {
    return WithContext(Read(rows, allocator, context), "tokens");
  }

  // Rows of one length share a block, which can become the batch as it is.
  Status Read(std::span<RowRef> rows, Allocator& allocator, const Context& context) const {
    HR_ASSIGN_OR_RETURN(const std::vector<Run> runs, FindRuns(rows, context));
    const uint64_t width = ItemSize(layout_.dtype());
    uint64_t total = 0;
    for (const Run& run : runs) total = std::min(kLengthMax, total + run.count * width);
    HR_RETURN_IF_ERROR(CheckMemoryAvailable(total));
    const bool are_alike =
        std::ranges::all_of(runs, [&](const Run& run) { return run.count == runs[0].count; });
    const size_t block_rows = are_alike ? rows.size() : 1;
    Pieces pieces;
    pieces.reserve(rows.size());
    for (size_t first = 0; first < rows.size(); first += block_rows) {
      const uint64_t row_bytes = runs[first].count * width;
      HR_ASSIGN_OR_RETURN(
          Buffer ids, (are_alike ? allocator : context.scratch).Allocate(block_rows * row_bytes));
      for (size_t i = 0; i < block_rows; ++i) {
        AddPieces(runs[first + i], ids.data() + i * row_bytes, pieces);
      }
      const Shape shape = {static_cast<int64_t>(block_rows),
                           static_cast<int64_t>(runs[first].count)};
      Nest dict{.keys = {"ids"}};
      dict.items.emplace_back(Tensor(layout_.dtype(), shape, std::move(ids)));
      AssignArrays(Element(std::move(dict)), rows.subspan(first, block_rows));
    }
    return reader_.Read(std::move(pieces), context.stop);
  }

  // Calls `visit` with each file that the run touches, its first token there, and their number.
  template <typename Visit>
  void ForEachFile(Run run, const Visit& visit) const {
    while (run.count > 0) {
      const Layout::Part& part = layout_.PartAt(run.position);
      const uint64_t first = run.position - part.position;
      const uint64_t count = std::min(run.count, part.extent.count - first);
      visit(part, first, count);
      run = {run.position + count, run.count - count};
    }
  }

  // Adds what copies the run to `to`.
  void AddPieces(Run run, char* to, Pieces& pieces) const {
    const uint64_t width = ItemSize(layout_.dtype());
    ForEachFile(run, [&](const Layout::Part& part, uint64_t first, uint64_t count) {
      pieces.push_back({part.file, part.extent.offset + first * width, {to, count * width}});
      to += count * width;
    });
  }

  StatusOr<FilePlaces> FindInFiles(uint64_t index, const Context& context) const final {
    const RowRef row{.origin = {.index = index}};
    HR_ASSIGN_OR_RETURN(const std::vector<Run> runs, FindRuns({&row, 1}, context));
    FilePlaces places;
    ForEachFile(runs[0], [&](const Layout::Part& part, uint64_t first, uint64_t count) {
      places.push_back({.path = layout_.files[part.file].path,
                        .offset = part.extent.offset + first * ItemSize(layout_.dtype()),
                        .tokens = TokenRange{first, first + count}});
    });
    if (places.empty()) places.push_back({.path = Label(index)});  // A document without tokens.
    return places;
  }

  Layout layout_;
  RangeReader reader_;
};

class Windows final : public TokenSource {
 public:
  Windows(const v1::Source& source, Layout layout, std::shared_ptr<const UrlReader> urls)
      : TokenSource(source, std::move(layout), std::move(urls)),
        length_(source.tokens().length()),
        step_(length_ - source.tokens().overlap()) {}

 private:
  Run WindowAt(uint64_t index) const {
    return {index * step_, std::min(length_, layout().tokens - index * step_)};
  }
  StatusOr<std::vector<Run>> FindRuns(Rows rows, const Context&) const override {
    std::vector<Run> runs;
    for (const RowRef& row : rows) runs.push_back(WindowAt(row.origin.index));
    return runs;
  }
  std::string Label(uint64_t index) const override {
    return layout().files[layout().PartAt(index * step_).file].path;
  }

  uint64_t length_;
  uint64_t step_;
};

// Those that FindDocuments has found.
class MarkedDocuments final : public TokenSource {
 public:
  MarkedDocuments(const v1::Source& source, Layout layout, std::shared_ptr<const UrlReader> urls,
                  Tensor starts)
      : TokenSource(source, std::move(layout), std::move(urls)), starts_(std::move(starts)) {}

 private:
  uint64_t StartOf(uint64_t index) const {
    return NumberAt<uint64_t>(starts_.data().view(), 8 * index);
  }
  StatusOr<std::vector<Run>> FindRuns(Rows rows, const Context&) const override {
    std::vector<Run> runs;
    for (const RowRef& row : rows) {
      const uint64_t start = StartOf(row.origin.index);
      const uint64_t end = StartOf(row.origin.index + 1);
      if (start > end || end > layout().tokens) return MismatchedData();
      runs.push_back({start, end - start});
    }
    return runs;
  }
  std::string Label(uint64_t index) const override {
    return layout().files[layout().PartAt(StartOf(index)).file].path;
  }

  Tensor starts_;
};

// The .idx files are read as they are needed, and never loaded.
class MegatronDocuments final : public TokenSource {
 public:
  using TokenSource::TokenSource;

 private:
  struct Document {
    const Layout::Part* part = nullptr;
    uint64_t number = 0;               // In its file.
    std::array<uint64_t, 2> bounds{};  // Its first sequence, and the next document's.
    std::string lengths;               // The entries of its sequences, and of the one that follows.
    std::string offsets;
  };

  StatusOr<std::vector<Run>> FindRuns(Rows rows, const Context& context) const override {
    std::vector<Document> documents(rows.size());
    Pieces pieces;
    for (size_t i = 0; i < rows.size(); ++i) {
      Document& document = documents[i];
      const Layout::Part& part = *(document.part = &layout().PartOfDocument(rows[i].origin.index));
      document.number = rows[i].origin.index - part.first_document;
      document.bounds = {document.number, document.number + 1};
      if (!part.index->marks_documents()) continue;
      pieces.push_back({part.file + 1,
                        part.index->BoundAt(document.number),
                        {reinterpret_cast<char*>(document.bounds.data()), sizeof document.bounds}});
    }
    HR_RETURN_IF_ERROR(reader().Read(std::exchange(pieces, {}), context.stop));
    for (Document& document : documents) HR_RETURN_IF_ERROR(AskForEntries(document, pieces));
    HR_RETURN_IF_ERROR(reader().Read(std::move(pieces), context.stop));
    std::vector<Run> runs;
    for (const Document& document : documents) {
      HR_ASSIGN_OR_RETURN(runs.emplace_back(), RunOf(document));
    }
    return runs;
  }

  // The entry that follows shows whether the document's last length is true.
  Status AskForEntries(Document& document, Pieces& pieces) const {
    const MegatronIndex& index = *document.part->index;
    const auto [first, end] = document.bounds;
    if (first > end || end > index.sequences) {
      return InIndex(document,
                     DataError("it goes from sequence ", static_cast<int64_t>(first), " to ",
                               static_cast<int64_t>(end), ", of ", index.sequences));
    }
    const uint64_t count = std::min(end + 1, index.sequences) - first;
    HR_RETURN_IF_ERROR(CheckMemoryAvailable(12 * count));
    document.lengths.resize(4 * count);
    document.offsets.resize(8 * count);
    pieces.push_back({document.part->file + 1, index.LengthAt(first), document.lengths});
    pieces.push_back({document.part->file + 1, index.OffsetAt(first), document.offsets});
    return {};
  }

  StatusOr<Run> RunOf(const Document& document) const {
    const Layout::Part& part = *document.part;
    const uint64_t width = ItemSize(part.extent.dtype);
    const StatusOr<Extent> joined = JoinSequences(document.lengths, document.offsets,
                                                  part.extent.dtype, part.extent.count * width);
    if (!joined.ok()) return InIndex(document, joined.status());
    const uint64_t own = 4 * (document.bounds[1] - document.bounds[0]);
    const uint64_t following =
        own < document.lengths.size() ? NumberAt<int32_t>(document.lengths, own) : 0;
    return Run{part.position + joined->offset / width, joined->count - following};
  }

  Status InIndex(const Document& document, const Status& status) const {
    return WithContext(status, absl::StrCat(RedactUrl(layout().files[document.part->file + 1].path),
                                            ", document ", document.number));
  }
  std::string Label(uint64_t index) const override {
    return layout().files[layout().PartOfDocument(index).file].path;
  }
};

Status Check(const v1::Source& source) {
  const Settings& settings = source.tokens();
  if (settings.has_eos() && settings.has_bos()) return InvalidArgument("pass eos or bos, not both");
  if (!settings.has_length()) {
    if (settings.overlap() == 0 && !settings.keeps_remainder()) return {};
    return InvalidArgument("overlap and remainder are for windows, so they need a length");
  }
  if (HasMark(settings)) {
    return InvalidArgument("length gives windows, and eos or bos documents; pass only one");
  }
  HR_RETURN_IF_ERROR(CheckRange("length", settings.length(), 1, kWindowMax));
  return CheckRange("overlap", settings.overlap(), 0, settings.length() - 1);
}

// Of windows, or of the documents that .idx files list.
StatusOr<uint64_t> CountSamples(const Settings& settings, const Layout& layout) {
  if (settings.has_length()) {
    if (const uint64_t count = CountWindows(settings, layout.tokens); count > 0) return count;
    return InvalidArgument("the files have ", layout.tokens,
                           " tokens, too few for one window of length ", settings.length());
  }
  for (const Layout::Part& part : layout.parts) {
    if (part.index) continue;
    return InvalidArgument(RedactUrl(layout.files[part.file].path),
                           " has no .idx file to tell its documents; pass length= for windows, or "
                           "eos= or bos= for the token that ends or begins a document");
  }
  return layout.documents;
}

// The constant is the layout's table, and then the starts of the documents if a token marks them.
StatusOr<Element> Inspect(v1::Source& source, std::span<File> files) {
  HR_RETURN_IF_ERROR(Check(source));
  HR_ASSIGN_OR_RETURN(const Layout layout, Layout::Inspect(source.tokens(), files));
  std::vector<int64_t> starts;
  if (HasMark(source.tokens())) {
    HR_ASSIGN_OR_RETURN(starts, FindDocuments(source.tokens(), layout, files));
    source.set_length(starts.size() - 1);
  } else {
    HR_ASSIGN_OR_RETURN(const uint64_t count, CountSamples(source.tokens(), layout));
    source.set_length(count);
  }
  Nest both{.kind = Nest::Kind::kTuple};
  for (const std::vector<int64_t>& numbers : {layout.ToTable(), std::move(starts)}) {
    both.items.emplace_back(Tensor(
        DType::kInt64, {std::ssize(numbers)},
        Buffer::CopyOf({reinterpret_cast<const char*>(numbers.data()), 8 * numbers.size()})));
  }
  return Element(std::move(both));
}

void Identify(v1::Source& source, const Attachments& attachments, v1::ValueDigest&) {
  AddSampledFiles(source, "", attachments.StringsAt(source.tokens().paths()));
}

StatusOr<Source> Build(SourceSetup& setup) {
  const v1::Source& source = setup.source;
  const Settings& settings = source.tokens();
  const Nest* both = setup.Find<Nest>(settings.layout());
  if (!both) return MismatchedData();
  const Attachments inspected{both->items};
  HR_ASSIGN_OR_RETURN(
      Layout layout, Layout::FromTable(setup.StringsAt(settings.paths()), inspected.IntegersAt(0)));
  HR_ASSIGN_OR_RETURN(auto urls, setup.UrlsAt(settings.has_open(), settings.open()));
  if (HasMark(settings)) {
    if (inspected.IntegersAt(1).size() != source.length() + 1) return MismatchedData();
    return AsSource(std::make_shared<MarkedDocuments>(source, std::move(layout), std::move(urls),
                                                      *inspected.Find<Tensor>(1)));
  }
  HR_ASSIGN_OR_RETURN(const uint64_t count, CountSamples(settings, layout));
  if (count != source.length()) return MismatchedData();
  if (settings.has_length()) {
    return AsSource(std::make_shared<Windows>(source, std::move(layout), std::move(urls)));
  }
  return AsSource(std::make_shared<MegatronDocuments>(source, std::move(layout), std::move(urls)));
}

const bool kRegistered = RegisterSource(v1::Source::kTokens, {.name = "tokens",
                                                              .access = Access::kRandom,
                                                              .has_files = false,
                                                              .identify = Identify,
                                                              .build = Build,
                                                              .check = Check,
                                                              .inspect = Inspect});

}  // namespace
}  // namespace headrace::tokens
