// npy: the rows, along the first axis, of arrays in NumPy's .npy files.
#include <algorithm>
#include <locale>
#include <map>

#include "headrace/formats/arrays/npy_header.h"
#include "headrace/io/url.h"
#include "headrace/pipeline/column_block.h"
#include "headrace/pipeline/identity.h"
#include "headrace/pipeline/range_reader.h"
#include "headrace/pipeline/registry.h"

namespace headrace::npy {
namespace {

constexpr uint64_t kFirstReadBytes = 4 << 10;

// A string without the zeros that pad it. Text is stored as UTF-32.
StatusOr<std::string> DecodeString(std::string_view item, DType dtype) {
  if (dtype == DType::kBytes) return std::string(item.substr(0, item.find_last_not_of('\0') + 1));
  std::u32string wide(item.size() / sizeof(char32_t), U'\0');
  CopyBytes(item, reinterpret_cast<char*>(wide.data()));
  wide.erase(wide.find_last_not_of(U'\0') + 1);
  using Utf8 = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  std::u8string text(item.size(), u8'\0');
  std::mbstate_t state{};
  const char32_t* read = nullptr;
  char8_t* written = nullptr;
  const auto result = std::use_facet<Utf8>(std::locale::classic())
                          .out(state, wide.data(), wide.data() + wide.size(), read, text.data(),
                               text.data() + text.size(), written);
  if (result != Utf8::ok) return DataError("it holds a string that is not Unicode");
  return std::string(text.data(), written);
}

// Puts rows as the file stores them into the machine's byte order. Strings go to `strings`.
Status DecodeRows(const Header& header, std::span<char> data, std::vector<std::string>& strings) {
  const DType dtype = header.dtype;
  if (header.is_big_endian && dtype != DType::kBytes) {
    const bool is_complex = dtype == DType::kComplex64 || dtype == DType::kComplex128;
    const size_t word =
        dtype == DType::kText ? sizeof(char32_t) : header.item_bytes / (is_complex ? 2 : 1);
    for (size_t at = 0; at < data.size(); at += word) std::ranges::reverse(data.subspan(at, word));
  }
  for (size_t at = 0; IsString(dtype) && at < data.size(); at += header.item_bytes) {
    HR_ASSIGN_OR_RETURN(strings.emplace_back(),
                        DecodeString({&data[at], header.item_bytes}, dtype));
  }
  return {};
}

Status InFile(const Status& status, const std::string& path) {
  return WithContext(status, RedactUrl(path));
}

// The files of all columns, one column after the other.
struct Layout {
  struct Part {
    std::string path;
    std::string start;  // The bytes of its header.
    Header header;
    uint64_t first_row = 0;  // In its column.
  };

  static StatusOr<Layout> Of(const v1::Source::Npy& npy, std::span<const std::string> paths,
                             std::span<const std::string> headers) {
    if (paths.size() != headers.size() || npy.columns().empty()) return MismatchedData();
    Layout layout;
    for (const v1::Source::Npy::Column& column : npy.columns()) {
      const size_t first = layout.starts.back();
      if (column.files() == 0 || column.files() > paths.size() - first) return MismatchedData();
      uint64_t rows = 0;
      for (size_t i = first; i < first + column.files(); ++i) {
        StatusOr<Header> header = ParseHeader(headers[i]);
        HR_RETURN_IF_ERROR(InFile(header.status(), paths[i]));
        layout.parts.push_back({paths[i], headers[i], *header, rows});
        const std::string expected = layout.parts[first].header.DescribeRow();
        if (header->DescribeRow() != expected) {
          return DataError("the rows of ", RedactUrl(paths[i]), " are ", header->DescribeRow(),
                           ", but those of ", RedactUrl(paths[first]), " are ", expected);
        }
        rows += header->rows();
        if (rows > kCountMax) return DataError("there are too many rows");
      }
      if (first > 0 && rows != layout.rows) {
        return InvalidArgument(Quoted(column.name()), " has ", rows, " rows, but ",
                               Quoted(npy.columns(0).name()), " has ", layout.rows);
      }
      layout.rows = rows;
      layout.starts.push_back(layout.parts.size());
      if (column.has_name()) layout.keys.emplace_back(column.name());
    }
    if (layout.keys.size() != layout.columns() && layout.columns() > 1) return MismatchedData();
    return layout;
  }

  std::vector<FileInfo> Files() const {
    std::vector<FileInfo> files;
    files.reserve(parts.size());
    for (const Part& part : parts)
      files.push_back({part.path, part.header.OffsetOf(part.header.rows())});
    return files;
  }
  size_t columns() const { return starts.size() - 1; }
  // The number of the file that has this row of this column.
  size_t Find(size_t column, uint64_t row) const {
    const auto files =
        std::span(parts).subspan(starts[column], starts[column + 1] - starts[column]);
    return starts[column] +
           (std::ranges::upper_bound(files, row, {}, &Part::first_row) - files.begin()) - 1;
  }

  std::vector<Part> parts;
  std::vector<size_t> starts = {0};  // Each column's first file, and then the number of files.
  std::vector<Key> keys;             // None if a sample is a bare row.
  uint64_t rows = 0;
};

class NpySource final : public BlockSource {
 public:
  NpySource(const v1::Source& source, Layout layout, std::shared_ptr<const UrlReader> urls)
      : layout_(std::move(layout)), reader_(source, layout_.Files(), std::move(urls)) {}

 private:
  using Pieces = std::vector<RangeReader::Piece>;

  Status Locate(std::span<RowRef> rows, Allocator& allocator,
                const Context& context) const override {
    StatusOr<Element> arrays = Read(rows, allocator, context);
    if (arrays.ok()) AssignArrays(*arrays, rows);
    return WithContext(arrays.status(), "npy");
  }

  StatusOr<Element> Read(std::span<const RowRef> rows, Allocator& allocator,
                         const Context& context) const {
    Pieces pieces;
    std::vector<Buffer> columns;
    for (size_t column = 0; column < layout_.columns(); ++column) {
      HR_ASSIGN_OR_RETURN(columns.emplace_back(), AddPieces(column, rows, allocator, pieces));
    }
    HR_RETURN_IF_ERROR(ReadWithHeaders(pieces, context));
    Nest dict{.keys = layout_.keys};
    auto piece = pieces.begin();
    for (size_t column = 0; column < layout_.columns(); ++column) {
      std::vector<std::string> strings;
      for (; piece != pieces.end() && piece->file < layout_.starts[column + 1]; ++piece) {
        const Layout::Part& part = layout_.parts[piece->file];
        const Status status = DecodeRows(part.header, piece->to, strings);
        if (!status.ok()) return InFile(status, part.path);
      }
      const Header& header = layout_.parts[layout_.starts[column]].header;
      Shape shape = header.shape;
      shape[0] = std::ssize(rows);
      dict.items.emplace_back(IsString(header.dtype)
                                  ? Tensor(header.dtype, shape, std::move(strings))
                                  : Tensor(header.dtype, shape, columns[column]));
    }
    return dict.keys.empty() ? std::move(dict.items[0]) : Element(std::move(dict));
  }

  // Gives the memory for a column's rows, and adds a piece for each run of consecutive ones.
  StatusOr<Buffer> AddPieces(size_t column, std::span<const RowRef> rows, Allocator& allocator,
                             Pieces& pieces) const {
    // Only the rows of strings differ in size between files.
    std::vector<size_t> files;
    uint64_t bytes = 0;
    for (const RowRef& row : rows) {
      files.push_back(layout_.Find(column, row.origin.index));
      bytes = std::min(kCountMax, bytes + layout_.parts[files.back()].header.row_bytes);
    }
    const bool is_text = IsString(layout_.parts[files[0]].header.dtype);
    HR_ASSIGN_OR_RETURN(Buffer data, (is_text ? HeapAllocator() : allocator).Allocate(bytes));
    char* to = data.data();
    for (size_t i = 0; i < rows.size(); ++i) {
      const Layout::Part& part = layout_.parts[files[i]];
      const uint64_t index = rows[i].origin.index;
      if (i == 0 || files[i] != files[i - 1] || index != rows[i - 1].origin.index + 1) {
        pieces.push_back({files[i], part.header.OffsetOf(index - part.first_row), {to, to}});
      }
      to += part.header.row_bytes;
      pieces.back().to = {pieces.back().to.data(), to};
    }
    return data;
  }

  // A file that was saved again may have the same size, but another type or shape. Its header is
  // read last, so that it vouches for the rows. A URL has its version for that.
  Status ReadWithHeaders(Pieces pieces, const Context& context) const {
    std::map<size_t, std::string> headers;
    for (const RangeReader::Piece& piece : pieces) {
      const Layout::Part& part = layout_.parts[piece.file];
      if (part.path.starts_with('/')) headers.try_emplace(piece.file, part.start.size(), '\0');
    }
    for (auto& [file, header] : headers) pieces.push_back({file, 0, header});
    HR_RETURN_IF_ERROR(reader_.Read(std::move(pieces), context.stop));
    for (const auto& [file, header] : headers) {
      if (header == layout_.parts[file].start) continue;
      return AsWorkerFault(
          DataError(layout_.parts[file].path,
                    ": its header has changed since it was listed; call npy() again"));
    }
    return {};
  }

  std::string Label(uint64_t index) const override {
    return layout_.parts[layout_.Find(0, index)].path;
  }
  StatusOr<FilePlaces> FindInFiles(uint64_t index, const Context&) const override {
    FilePlaces places;
    for (size_t column = 0; column < layout_.columns(); ++column) {
      const Layout::Part& part = layout_.parts[layout_.Find(column, index)];
      const uint64_t row = index - part.first_row;
      places.push_back({.path = part.path, .record = row, .offset = part.header.OffsetOf(row)});
    }
    return places;
  }

  Layout layout_;
  RangeReader reader_;
};

// Reads each file's header, and checks it against the file's size.
StatusOr<Element> Inspect(v1::Source& source, std::span<File> files) {
  std::vector<File::Ranges> requests;
  for (const File& file : files) requests.push_back({file, {{0, kFirstReadBytes}}});
  HR_ASSIGN_OR_RETURN(std::vector<Buffer> starts, File::ReadMany(requests));
  std::vector<std::string> paths;
  std::vector<std::string> headers;
  for (size_t i = 0; i < files.size(); ++i) {
    const std::string& path = paths.emplace_back(files[i].info().path);
    if (const uint64_t bytes = HeaderBytes(starts[i].view()).value_or(0); bytes > kFirstReadBytes) {
      HR_ASSIGN_OR_RETURN(starts[i], files[i].ReadAt(ByteRange{0, bytes}));
    }
    const StatusOr<Header> header = ParseHeader(starts[i].view());
    HR_RETURN_IF_ERROR(InFile(header.status(), path));
    HR_ASSIGN_OR_RETURN(const uint64_t size, files[i].Size());
    HR_RETURN_IF_ERROR(header->CheckFileSize(RedactUrl(path), size));
    headers.emplace_back(starts[i].view().substr(0, header->bytes));
  }
  HR_ASSIGN_OR_RETURN(const Layout layout, Layout::Of(source.npy(), paths, headers));
  source.set_length(layout.rows);
  return Element(Tensor(DType::kBytes, {std::ssize(files)}, std::move(headers)));
}

void Identify(v1::Source& source, const Attachments& attachments, v1::ValueDigest&) {
  AddSampledFiles(source, "", attachments.StringsAt(source.npy().paths()));
}

StatusOr<Source> Build(SourceSetup& setup) {
  const v1::Source::Npy& npy = setup.source.npy();
  HR_ASSIGN_OR_RETURN(
      Layout layout, Layout::Of(npy, setup.StringsAt(npy.paths()), setup.StringsAt(npy.headers())));
  if (layout.rows != setup.source.length()) return MismatchedData();
  HR_ASSIGN_OR_RETURN(auto urls, setup.UrlsAt(npy.has_open(), npy.open()));
  return AsSource(std::make_shared<NpySource>(setup.source, std::move(layout), std::move(urls)));
}

const bool kRegistered = RegisterSource(v1::Source::kNpy, {.name = "npy",
                                                           .access = Access::kRandom,
                                                           .has_files = false,
                                                           .identify = Identify,
                                                           .build = Build,
                                                           .inspect = Inspect});

}  // namespace
}  // namespace headrace::npy
