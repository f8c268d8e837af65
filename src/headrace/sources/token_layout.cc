#include "headrace/sources/token_layout.h"

#include <algorithm>
#include <array>

#include "headrace/formats/arrays/little_endian.h"
#include "headrace/io/byte_reader.h"
#include "headrace/io/url.h"
#include "headrace/pipeline/registry.h"

namespace headrace::tokens {
namespace {

// A file's size and type, and then the offset and count of its tokens, or an .idx file's sequences
// and bounds.
constexpr size_t kTableColumns = 4;

bool IsIndex(const FileInfo& file) { return file.path.ends_with(".idx"); }

template <typename T>
StatusOr<T> InFile(StatusOr<T> result, const FileInfo& file) {
  if (result.ok()) return result;
  return WithContext(result.status(), RedactUrl(file.path));
}

Status AddPart(Layout& layout, Layout::Part part) {
  part.position = layout.tokens;
  part.first_document = layout.documents;
  const uint64_t documents = part.index ? part.index->documents() : 0;
  if (part.extent.count > kLengthMax / 8 - layout.tokens ||
      documents > kLengthMax / 8 - layout.documents) {
    return DataError("there are too many tokens");
  }
  layout.tokens += part.extent.count;
  layout.documents += documents;
  layout.parts.push_back(part);
  if (part.extent.dtype == layout.dtype()) return {};
  return DataError(RedactUrl(layout.files[part.file].path), " holds ", DTypeName(part.extent.dtype),
                   ", but ", RedactUrl(layout.files[0].path), " holds ", DTypeName(layout.dtype()));
}

// The first and last entries of an index, of which CheckEnds needs kEnds.
constexpr size_t kEnds = 5;
std::vector<ByteRange> EndsOf(const MegatronIndex& index) {
  const uint64_t count = index.sequences;
  const auto last = [&](uint64_t end, uint64_t size) { return ByteRange{end - size, end}; };
  return {last(index.OffsetAt(1), 8), last(index.LengthAt(count), 4),
          last(index.OffsetAt(count), 8), last(index.BoundAt(1), 8),
          last(index.BoundAt(index.bounds), 8)};
}

// Fails unless the index covers just its .bin file. The entries between are checked as they are
// read.
Status CheckEnds(const MegatronIndex& index, std::span<const Buffer> ends, uint64_t bin_size) {
  uint64_t end = 0;
  if (index.sequences > 0) {
    if (const auto first = NumberAt<int64_t>(ends[0].view()); first != 0) {
      return DataError("its first sequence begins at byte ", first);
    }
    HR_ASSIGN_OR_RETURN(const Extent last,
                        JoinSequences(ends[1].view(), ends[2].view(), index.dtype, bin_size));
    end = last.offset + last.count * ItemSize(index.dtype);
  }
  if (end != bin_size) {
    return DataError("it describes ", end, " bytes, but its .bin file has ", bin_size);
  }
  if (!index.marks_documents()) return {};
  const auto first = NumberAt<int64_t>(ends[3].view());
  const auto last = NumberAt<uint64_t>(ends[4].view());
  if (first == 0 && last == index.sequences) return {};
  return DataError("its documents go from sequence ", first, " to ", last, ", but it has ",
                   index.sequences);
}

Status CheckIndexes(const Layout& layout, std::span<File> files) {
  std::vector<File::Ranges> requests;
  for (const Layout::Part& part : layout.parts) {
    if (part.index) requests.push_back({files[part.file + 1], EndsOf(*part.index)});
  }
  HR_ASSIGN_OR_RETURN(const std::vector<Buffer> ends, File::ReadMany(requests));
  std::span rest(ends);
  for (const Layout::Part& part : layout.parts) {
    if (!part.index) continue;
    const auto own = std::exchange(rest, rest.subspan(kEnds)).first(kEnds);
    HR_RETURN_IF_ERROR(WithContext(CheckEnds(*part.index, own, *layout.files[part.file].size),
                                   RedactUrl(layout.files[part.file + 1].path)));
  }
  return {};
}

// Appends `position` plus the number of each token that equals `mark`.
template <typename Token>
void FindMarks(std::string_view bytes, uint64_t mark, int64_t position,
               std::vector<int64_t>& found) {
  constexpr size_t kBlock = 32;  // The test of a whole block compiles to vector instructions.
  const size_t count = bytes.size() / sizeof(Token);
  const auto is_mark = [&](size_t i) {
    return NumberAt<Token>(bytes, i * sizeof(Token)) == static_cast<Token>(mark);
  };
  for (size_t first = 0; first < count; first += kBlock) {
    if (first + kBlock <= count) {
      Token marks = 0;
      for (size_t i = 0; i < kBlock; ++i) marks += is_mark(first + i);
      if (marks == 0) continue;
    }
    for (size_t i = first; i < std::min(count, first + kBlock); ++i) {
      if (is_mark(i)) found.push_back(position + static_cast<int64_t>(i));
    }
  }
}

}  // namespace

StatusOr<Layout> Layout::Inspect(const v1::Source::Tokens& settings, std::span<File> files) {
  std::optional<DType> given;
  if (settings.has_dtype()) {
    HR_ASSIGN_OR_RETURN(given, TokenType(settings.dtype()));
  }
  Layout layout;
  std::vector<File::Ranges> requests;
  for (File& file : files) {
    HR_ASSIGN_OR_RETURN(const uint64_t size, file.Size());
    layout.files.push_back(file.info());
    requests.push_back({file, {{0, std::min(size, kStartBytes)}}});
  }
  HR_ASSIGN_OR_RETURN(std::vector<Buffer> starts, File::ReadMany(requests));
  for (size_t i = 0; i < files.size(); ++i) {
    const FileInfo& file = layout.files[i];
    Part part{.file = i};
    if (i + 1 < files.size() && IsIndex(layout.files[i + 1])) {
      const FileInfo& index = layout.files[++i];
      HR_ASSIGN_OR_RETURN(part.index,
                          InFile(MegatronIndex::Parse(starts[i].view(), *index.size), index));
      part.extent = {part.index->dtype, 0, *file.size / ItemSize(part.index->dtype)};
    } else {
      if (const uint64_t bytes = StartBytes(starts[i].view()); bytes > kStartBytes) {
        HR_ASSIGN_OR_RETURN(starts[i], files[i].ReadAt(ByteRange{0, bytes}));
      }
      HR_ASSIGN_OR_RETURN(part.extent,
                          InFile(FindTokens(starts[i].view(), *file.size, given), file));
    }
    if (part.extent.dtype != given.value_or(part.extent.dtype)) {
      return InvalidArgument("dtype is ", DTypeName(*given), ", but ",
                             RedactUrl(layout.files[i].path), " says that the tokens are ",
                             DTypeName(part.extent.dtype));
    }
    HR_RETURN_IF_ERROR(AddPart(layout, part));
  }
  if (layout.parts.empty()) return MismatchedData();
  HR_RETURN_IF_ERROR(CheckIndexes(layout, files));
  return layout;
}

std::vector<int64_t> Layout::ToTable() const {
  std::vector<int64_t> table;
  const auto add = [&](size_t file, uint64_t third, uint64_t fourth) {
    for (const uint64_t number :
         {*files[file].size, static_cast<uint64_t>(dtype()), third, fourth}) {
      table.push_back(static_cast<int64_t>(number));
    }
  };
  for (const Part& part : parts) {
    add(part.file, part.extent.offset, part.extent.count);
    if (part.index) add(part.file + 1, part.index->sequences, part.index->bounds);
  }
  return table;
}

StatusOr<Layout> Layout::FromTable(std::span<const std::string> paths,
                                   std::span<const int64_t> table) {
  if (paths.empty() || table.size() != kTableColumns * paths.size()) return MismatchedData();
  Layout layout;
  const auto at = [&](size_t file, size_t column) -> uint64_t {
    return table[kTableColumns * file + column];
  };
  for (size_t i = 0; i < paths.size(); ++i) {
    if (at(i, 1) >= kDTypeCount || std::max(at(i, 2), at(i, 3)) > at(i, 0)) return MismatchedData();
    layout.files.push_back({paths[i], at(i, 0)});
  }
  for (size_t i = 0; i < paths.size(); ++i) {
    HR_ASSIGN_OR_RETURN(const DType dtype, TokenType(DTypeName(static_cast<DType>(at(i, 1)))));
    Part part{i, {dtype, at(i, 2), at(i, 3)}};
    if (i + 1 < paths.size() && IsIndex(layout.files[i + 1])) {
      ++i;
      part.index = {dtype, at(i, 2), at(i, 3)};
    }
    HR_RETURN_IF_ERROR(AddPart(layout, part));
  }
  return layout;
}

const Layout::Part& Layout::PartAt(uint64_t position) const {
  return std::ranges::upper_bound(parts, position, {}, &Part::position)[-1];
}

const Layout::Part& Layout::PartOfDocument(uint64_t document) const {
  return std::ranges::upper_bound(parts, document, {}, &Part::first_document)[-1];
}

StatusOr<std::vector<int64_t>> FindDocuments(const v1::Source::Tokens& settings,
                                             const Layout& layout, std::span<File> files) {
  const bool is_end = settings.has_eos();
  const char* name = is_end ? "eos" : "bos";
  const uint64_t mark = is_end ? settings.eos() : settings.bos();
  const size_t width = ItemSize(layout.dtype());
  if (width < 8 && mark >> (8 * width) != 0) {
    return InvalidArgument(name, " is ", mark, ", which no ", DTypeName(layout.dtype()), " can be");
  }
  const auto find = std::array{FindMarks<uint8_t>, FindMarks<uint16_t>, FindMarks<uint32_t>,
                               FindMarks<uint64_t>}[std::countr_zero(width)];
  std::vector<int64_t> starts;
  for (const Layout::Part& part : layout.parts) {
    starts.push_back(static_cast<int64_t>(part.position));
    ByteReader reader(files[part.file]);
    HR_RETURN_IF_ERROR(reader.Seek(part.extent.offset));
    for (uint64_t done = 0; done < part.extent.count;) {
      HR_ASSIGN_OR_RETURN(const std::string_view bytes, reader.Peek(width));
      if (bytes.size() < width) return DataError(RedactUrl(reader.file().path), " is truncated");
      find(bytes, mark, static_cast<int64_t>(part.position + done + (is_end ? 1 : 0)), starts);
      done += bytes.size() / width;
      reader.Consume(bytes.size() / width * width);
    }
  }
  if (starts.size() == layout.parts.size()) {
    return InvalidArgument(name, " is ", mark, ", but no file has that token");
  }
  starts.push_back(static_cast<int64_t>(layout.tokens));
  starts.erase(std::ranges::unique(starts).begin(), starts.end());
  return starts;
}

}  // namespace headrace::tokens
