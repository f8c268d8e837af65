#include "headrace/formats/arrays/token_file.h"

#include <algorithm>

#include "headrace/formats/arrays/little_endian.h"
#include "headrace/formats/arrays/npy_header.h"
#include "headrace/io/litter.h"

namespace headrace::tokens {
namespace {

using namespace std::string_view_literals;

constexpr DType kTokenTypes[] = {DType::kUint8, DType::kUint16, DType::kUint32, DType::kUint64,
                                 DType::kInt8,  DType::kInt16,  DType::kInt32,  DType::kInt64};

constexpr std::string_view kMegatronMagic = "MMIDIDX\0\0"sv;
// Megatron's codes, from 1.
constexpr DType kMegatronTypes[] = {DType::kUint8,   DType::kInt8,  DType::kInt16,
                                    DType::kInt32,   DType::kInt64, DType::kFloat64,
                                    DType::kFloat32, DType::kUint16};

// llm.c's header is 256 int32, of which the first three are a magic number, a version and a count.
constexpr uint64_t kLlmcHeaderBytes = 1024;
constexpr struct {
  int32_t magic;
  int32_t version;
  DType dtype;
} kLlmcKinds[] = {{20240520, 1, DType::kUint16}, {20240801, 7, DType::kUint32}};
constexpr int32_t kLlmcQuestionsMagic = 20240522;

// Any bytes may be tokens, so only signatures of four bytes or more can tell what is not.
constexpr std::pair<std::string_view, const char*> kNotTokens[] = {
    {"\x1f\x8b\x08\x00"sv, "it is compressed with gzip; unpack it first"},
    {"\x1f\x8b\x08\x08"sv, "it is compressed with gzip; unpack it first"},
    {"\x28\xb5\x2f\xfd"sv, "it is compressed with zstd; unpack it first"},
    {"\xfd\x37zXZ\0"sv, "it is compressed with xz; unpack it first"},
    {"PK\x03\x04"sv, "it is a zip archive, as numpy.savez and torch.save write"},
    {kMegatronMagic, "it is a Megatron index; name the .bin file beside it"}};

Status CheckInteger(DType dtype) {
  if (std::ranges::count(kTokenTypes, dtype) > 0) return {};
  return DataError("it holds ", DTypeName(dtype), ", but tokens are integers");
}

StatusOr<Extent> InNpyFile(std::string_view start, uint64_t file_size) {
  HR_ASSIGN_OR_RETURN(const npy::Header header, npy::ParseHeader(start));
  HR_RETURN_IF_ERROR(header.CheckFileSize("it", file_size));
  HR_RETURN_IF_ERROR(CheckInteger(header.dtype));
  if (header.shape.size() > 1) {
    return DataError("its array has the shape ", ShapeText(header.shape), "; npy() gives its rows");
  }
  if (header.is_big_endian) return DataError("it is big-endian; convert it with astype()");
  return Extent{header.dtype, header.bytes, header.rows()};
}

// None if the file has no header.
StatusOr<std::optional<Extent>> FromHeader(std::string_view start, uint64_t file_size) {
  if (start.starts_with(npy::kMagic)) return InNpyFile(start, file_size);
  HR_RETURN_IF_ERROR(RefuseLfsPointer(start));
  for (const auto& [signature, problem] : kNotTokens) {
    if (start.starts_with(signature)) return DataError(problem);
  }
  const int32_t magic = start.size() < 4 ? 0 : NumberAt<int32_t>(start);
  if (magic == kLlmcQuestionsMagic) return DataError("it holds llm.c's questions, not a text");
  for (const auto& kind : kLlmcKinds) {
    if (magic != kind.magic) continue;
    if (start.size() < 12 || file_size < kLlmcHeaderBytes) {
      return DataError("it is truncated within its llm.c header");
    }
    if (const auto version = NumberAt<int32_t>(start, 4); version != kind.version) {
      return DataError("its llm.c version, ", version, ", is unknown");
    }
    const uint64_t count = NumberAt<uint32_t>(start, 8);
    if (const uint64_t size = kLlmcHeaderBytes + count * ItemSize(kind.dtype); size != file_size) {
      return DataError("it has ", file_size, " bytes, and its llm.c header describes ", size);
    }
    return Extent{kind.dtype, kLlmcHeaderBytes, count};
  }
  return std::nullopt;
}

}  // namespace

StatusOr<DType> TokenType(std::string_view name) {
  const auto* found = std::ranges::find(kTokenTypes, name, DTypeName);
  if (found != std::end(kTokenTypes)) return *found;
  return InvalidArgument("dtype must be an integer type, such as \"uint16\", not ", Quoted(name));
}

uint64_t StartBytes(std::string_view start) {
  return std::max(kStartBytes, npy::HeaderBytes(start).value_or(0));
}

StatusOr<Extent> FindTokens(std::string_view start, uint64_t file_size,
                            std::optional<DType> dtype) {
  HR_ASSIGN_OR_RETURN(const std::optional<Extent> described, FromHeader(start, file_size));
  if (described) return *described;
  if (!dtype) {
    return InvalidArgument(
        "it has no header and no .idx file to tell the type of its tokens; pass the dtype that it "
        "was written with, such as dtype=\"uint16\" for nanoGPT");
  }
  if (file_size % ItemSize(*dtype) != 0) {
    return DataError("its ", file_size, " bytes are no whole number of ", DTypeName(*dtype),
                     " tokens, so it is truncated or has another type");
  }
  return Extent{*dtype, 0, file_size / ItemSize(*dtype)};
}

StatusOr<MegatronIndex> MegatronIndex::Parse(std::string_view start, uint64_t file_size) {
  if (!start.starts_with(kMegatronMagic)) {
    return DataError("it is no Megatron index: it starts with ", Quoted(start.substr(0, 9)));
  }
  if (start.size() < kHeaderBytes) return DataError("it is truncated within its header");
  if (const auto version = NumberAt<uint64_t>(start, 9); version != 1) {
    return DataError("its version, ", version, ", is unknown");
  }
  const size_t code = NumberAt<uint8_t>(start, 17);
  if (code < 1 || code > std::size(kMegatronTypes)) {
    return DataError("the code of its type, ", code, ", is unknown");
  }
  const MegatronIndex index{kMegatronTypes[code - 1], NumberAt<uint64_t>(start, 18),
                            NumberAt<uint64_t>(start, 26)};
  HR_RETURN_IF_ERROR(CheckInteger(index.dtype));
  // A multimodal index ends with one more byte for each sequence.
  const uint64_t size = index.BoundAt(index.bounds);
  if (index.sequences > file_size / 12 || index.bounds > file_size / 8 ||
      (size != file_size && size + index.sequences != file_size)) {
    return DataError("its ", file_size, " bytes do not fit the ", index.sequences,
                     " sequences and ", index.bounds, " document bounds that it claims to have");
  }
  return index;
}

StatusOr<Extent> JoinSequences(std::string_view lengths, std::string_view offsets, DType dtype,
                               uint64_t bin_size) {
  Extent joined{dtype, offsets.empty() ? 0 : NumberAt<uint64_t>(offsets)};
  const uint64_t width = ItemSize(dtype);
  for (size_t i = 0; i < lengths.size() / 4; ++i) {
    const int64_t length = NumberAt<int32_t>(lengths, 4 * i);
    const auto offset = NumberAt<uint64_t>(offsets, 8 * i);
    if (length < 0 || offset > bin_size || length * width > bin_size - offset ||
        offset % width != 0) {
      return DataError("it puts ", length, " tokens at byte ", offset, " of a .bin file of ",
                       bin_size, " bytes");
    }
    if (const uint64_t end = joined.offset + joined.count * width; offset != end) {
      return DataError("one of its sequences ends at byte ", end, ", and the next begins at ",
                       offset);
    }
    joined.count += length;
  }
  return joined;
}

}  // namespace headrace::tokens
