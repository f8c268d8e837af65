#include "headrace/formats/arrays/npy_header.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "headrace/io/decompress.h"

namespace headrace::npy {
namespace {

constexpr uint64_t kHeaderBytesMax = 1 << 20;

// NumPy's codes, without the byte order. bfloat16 is saved as "<V2", and raw bytes as "|V2".
constexpr std::pair<std::string_view, DType> kTypes[] = {
    {"b1", DType::kBool},      {"i1", DType::kInt8},        {"i2", DType::kInt16},
    {"i4", DType::kInt32},     {"i8", DType::kInt64},       {"u1", DType::kUint8},
    {"u2", DType::kUint16},    {"u4", DType::kUint32},      {"u8", DType::kUint64},
    {"f2", DType::kFloat16},   {"f4", DType::kFloat32},     {"f8", DType::kFloat64},
    {"c8", DType::kComplex64}, {"c16", DType::kComplex128}, {"V2", DType::kBfloat16}};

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

}  // namespace

std::string Header::DescribeRow() const {
  return absl::StrCat(DTypeName(dtype), "[", absl::StrJoin(shape.begin() + 1, shape.end(), ", "),
                      "]");
}

Status Header::CheckFileSize(const std::string& file, uint64_t size) const {
  const uint64_t expected = OffsetOf(rows());
  if (size == expected) return {};
  return DataError(file,
                   size < expected ? " is truncated" : " has more than one array, or is damaged",
                   ": it has ", size, " bytes, and its header describes ", expected);
}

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

}  // namespace headrace::npy
