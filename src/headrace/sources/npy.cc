// npy: the rows, along the first axis, of arrays in NumPy's .npy files.
#include <algorithm>
#include <locale>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "headrace/io/decompress.h"
#include "headrace/io/url.h"
#include "headrace/pipeline/identity.h"
#include "headrace/pipeline/range_reader.h"
#include "headrace/pipeline/registry.h"
#include "headrace/tensor/stack.h"

namespace headrace::npy {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr uint64_t kFirstReadBytes = 4 << 10;
constexpr uint64_t kHeaderBytesMax = 1 << 20;
constexpr uint64_t kCountMax = uint64_t{1} << 60;  // Of rows or bytes. Keeps sums from overflowing.

// NumPy's codes, without the byte order. bfloat16 is saved as "<V2", and raw bytes as "|V2".
constexpr std::pair<std::string_view, DType> kTypes[] = {
    {"b1", DType::kBool},      {"i1", DType::kInt8},        {"i2", DType::kInt16},
    {"i4", DType::kInt32},     {"i8", DType::kInt64},       {"u1", DType::kUint8},
    {"u2", DType::kUint16},    {"u4", DType::kUint32},      {"u8", DType::kUint64},
    {"f2", DType::kFloat16},   {"f4", DType::kFloat32},     {"f8", DType::kFloat64},
    {"c8", DType::kComplex64}, {"c16", DType::kComplex128}, {"V2", DType::kBfloat16}};

struct Header {
  uint64_t rows() const { return shape[0]; }
  uint64_t OffsetOf(uint64_t row) const { return bytes + row * row_bytes; }
  std::string DescribeRow() const {
    return absl::StrCat(DTypeName(dtype), "[", absl::StrJoin(shape.begin() + 1, shape.end(), ", "),
                        "]");
  }

  uint64_t bytes = 0;  // Its own, after which the array starts.
  DType dtype = DType::kBool;
  uint32_t item_bytes = 0;  // In the file, where strings are padded to one length.
  bool is_big_endian = false;
  Shape shape;
  uint64_t row_bytes = 0;
};

// After the magic string come two bytes of version, the length of the text, and the text: a Python
// dict such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }.
StatusOr<uint64_t> HeaderBytes(std::string_view start) {
  if (start.starts_with("PK")) return DataError("it is an .npz archive; unpack it first");
  if (IsCompressed(start)) {
    return DataError("it is compressed, so its rows cannot be read at random; unpack it first");
  }
  if (!start.starts_with(kMagic) || start.size() < 12) {
    return DataError("it has no .npy header, as numpy.save writes: it starts with ",
                     Quoted(start.substr(0, 12)));
  }
  const int version = static_cast<uint8_t>(start[6]);
  if (version < 1 || version > 3) return DataError("its .npy version, ", version, ", is unknown");
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  start.copy(reinterpret_cast<char*>(&length), length_bytes, 8);
  if (length > kHeaderBytesMax) return DataError("its header claims to have ", length, " bytes");
  return 8 + length_bytes + length;
}

// The rest of the header's text, from the value of `key` on. Empty if there is no such key.
absl::string_view ValueOf(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) return "";
  return absl::StripLeadingAsciiWhitespace(Piece(header.substr(colon + 1)));
}

Status ParseType(absl::string_view value, Header& header) {
  if (absl::StartsWith(value, "[")) {
    return DataError("it holds a structured array; save each field to a file of its own");
  }
  const std::vector<std::string> quoted = absl::StrSplit(value, absl::ByAnyChar("'\""));
  if (quoted.size() < 3 || quoted[1].size() < 2) return DataError("its header has no 'descr'");
  const std::string& descr = quoted[1];
  const std::string_view code = std::string_view(descr).substr(1);
  if (code[0] == 'O') {
    return DataError("it holds pickled Python objects; load it, and pass it to from_indexable()");
  }
  header.is_big_endian = descr[0] == '>';
  const auto* type = std::ranges::find(kTypes, code, [](const auto& type) { return type.first; });
  if (type != std::end(kTypes) && descr != "|V2") {
    header.dtype = type->second;
    header.item_bytes = ItemSize(header.dtype);
    return {};
  }
  uint32_t length = 0;
  if ((code[0] != 'S' && code[0] != 'U') || !absl::SimpleAtoi(descr.substr(2), &length) ||
      length == 0 || length > UINT32_MAX / sizeof(char32_t)) {
    return DataError("its dtype, ", Quoted(descr), ", is not supported; convert it with astype()");
  }
  header.dtype = code[0] == 'U' ? DType::kText : DType::kBytes;
  header.item_bytes = code[0] == 'U' ? length * sizeof(char32_t) : length;
  return {};
}

StatusOr<Shape> ParseShape(absl::string_view value) {
  Status damaged = DataError("its header has no valid 'shape'");
  if (!absl::ConsumePrefix(&value, "(") || !absl::StrContains(value, ')')) return damaged;
  Shape shape;
  // Python 2 wrote "(3L, 4L)".
  for (absl::string_view size : absl::StrSplit(value.substr(0, value.find(')')),
                                               absl::ByAnyChar(", L"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(size, &shape.emplace_back()) || shape.back() < 0) return damaged;
  }
  if (shape.empty()) return DataError("it holds a single value, which has no rows");
  if (shape.size() > kRankMax) return DataError("it has more than ", kRankMax, " axes");
  return shape;
}

StatusOr<Header> ParseHeader(std::string_view bytes) {
  Header header;
  HR_ASSIGN_OR_RETURN(header.bytes, HeaderBytes(bytes));
  if (bytes.size() < header.bytes) return DataError("it is truncated within its header");
  bytes = bytes.substr(0, header.bytes);
  HR_RETURN_IF_ERROR(ParseType(ValueOf(bytes, "descr"), header));
  HR_ASSIGN_OR_RETURN(header.shape, ParseShape(ValueOf(bytes, "shape")));
  const absl::string_view order = ValueOf(bytes, "fortran_order");
  const bool is_fortran = absl::StartsWith(order, "True");
  if (!is_fortran && !absl::StartsWith(order, "False")) {
    return DataError("its header has no 'fortran_order'");
  }
  if (is_fortran && header.shape.size() > 1) {
    return DataError("it is in Fortran order, so a row's values are not together; save ",
                     "numpy.ascontiguousarray(array)");
  }
  const size_t items = ItemCount({header.shape.begin() + 1, header.shape.end()}).value_or(SIZE_MAX);
  if (items > kCountMax / header.item_bytes ||
      header.rows() > kCountMax / std::max<uint64_t>(1, items * header.item_bytes)) {
    return DataError("its header has an impossible shape");
  }
  header.row_bytes = items * header.item_bytes;
  return header;
}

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

// `data` has `count` rows as the file stores them, and may be changed.
StatusOr<Element> DecodeRows(const Header& header, uint64_t count, const Buffer& data) {
  const DType dtype = header.dtype;
  if (header.is_big_endian && dtype != DType::kBytes) {
    const bool is_complex = dtype == DType::kComplex64 || dtype == DType::kComplex128;
    const size_t word =
        dtype == DType::kText ? sizeof(char32_t) : header.item_bytes / (is_complex ? 2 : 1);
    for (size_t at = 0; at < data.size(); at += word) {
      std::reverse(data.data() + at, data.data() + at + word);
    }
  }
  Shape shape = header.shape;
  shape[0] = static_cast<int64_t>(count);
  if (!IsString(dtype)) return Element(Tensor(dtype, std::move(shape), data));
  std::vector<std::string> strings;
  for (size_t at = 0; at < data.size(); at += header.item_bytes) {
    HR_ASSIGN_OR_RETURN(strings.emplace_back(),
                        DecodeString(data.view().substr(at, header.item_bytes), dtype));
  }
  return Element(Tensor(dtype, std::move(shape), std::move(strings)));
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

class NpySource final : public IndexedSource {
 public:
  NpySource(const v1::Source& source, Layout layout, std::shared_ptr<const UrlReader> urls)
      : layout_(std::move(layout)), reader_(source, layout_.Files(), std::move(urls)) {}

 private:
  // Consecutive rows of one file, which are read at once.
  struct Run {
    size_t file;
    uint64_t first_row;          // In the file.
    std::span<Element*> values;  // Where its rows go.
  };

  Status Gather(Samples& samples, const Context& context) const override {
    std::vector<Sample*> sorted;
    for (Sample& sample : samples) {
      sorted.push_back(&sample);
      if (layout_.keys.empty()) continue;
      sample.value =
          Element(Nest{.keys = layout_.keys, .items = std::vector<Element>(layout_.columns())});
    }
    std::ranges::sort(sorted, {}, [](const Sample* sample) { return sample->origin.index; });
    std::vector<Element*> values(layout_.columns() * samples.size());
    std::vector<Run> runs;
    for (size_t column = 0, next = 0; column < layout_.columns(); ++column) {
      for (Sample* sample : sorted) {
        const size_t file = layout_.Find(column, sample->origin.index);
        const uint64_t row = sample->origin.index - layout_.parts[file].first_row;
        if (runs.empty() || runs.back().file != file ||
            runs.back().first_row + runs.back().values.size() != row) {
          runs.push_back({file, row, {&values[next], 0}});
        }
        Nest* dict = sample->value.As<Nest>();
        values[next++] = dict ? &dict->items[column] : &sample->value;
        runs.back().values = {runs.back().values.data(), runs.back().values.size() + 1};
      }
    }
    return WithContext(Read(runs, context), "npy");
  }

  // `runs` are sorted by file.
  Status Read(std::span<const Run> runs, const Context& context) const {
    std::vector<RangeReader::Piece> pieces;
    std::vector<Buffer> rows;
    std::vector<std::pair<const Layout::Part*, Buffer>> headers;
    for (const Run& run : runs) {
      const Layout::Part& part = layout_.parts[run.file];
      HR_ASSIGN_OR_RETURN(rows.emplace_back(),
                          HeapAllocator().Allocate(run.values.size() * part.header.row_bytes));
      pieces.push_back({run.file,
                        part.header.OffsetOf(run.first_row),
                        {rows.back().data(), rows.back().size()}});
      // A file that was saved again may have the same size, but another type or shape. The header
      // is read last, so that it vouches for the rows. A URL has its version for that.
      if (part.path.starts_with('/') && (&run == &runs.back() || (&run + 1)->file != run.file)) {
        const Buffer& header =
            headers.emplace_back(&part, Buffer::Allocate(part.start.size())).second;
        pieces.push_back({run.file, 0, {header.data(), header.size()}});
      }
    }
    HR_RETURN_IF_ERROR(reader_.Read(std::move(pieces), context.stop));
    for (const auto& [part, header] : headers) {
      if (header.view() == part->start) continue;
      return AsWorkerFault(
          DataError(part->path, ": its header has changed since it was listed; call npy() again"));
    }
    for (size_t i = 0; i < runs.size(); ++i) HR_RETURN_IF_ERROR(Distribute(runs[i], rows[i]));
    return {};
  }

  Status Distribute(const Run& run, const Buffer& data) const {
    const Layout::Part& part = layout_.parts[run.file];
    const StatusOr<Element> rows = DecodeRows(part.header, run.values.size(), data);
    if (!rows.ok()) return InFile(rows.status(), part.path);
    for (int64_t i = 0; i < std::ssize(run.values); ++i) *run.values[i] = SliceRow(*rows, i);
    return {};
  }

  StatusOr<Element> Load(const Sample& sample, const Context&) const override {
    return sample.value;
  }
  std::string Label(uint64_t index) const override {
    return layout_.parts[layout_.Find(0, index)].path;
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
    if (const uint64_t expected = header->OffsetOf(header->rows()); size != expected) {
      return DataError(
          RedactUrl(path),
          size < expected ? " is truncated" : " has more than one array, or is damaged",
          ": it has ", size, " bytes, and its header describes ", expected);
    }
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
