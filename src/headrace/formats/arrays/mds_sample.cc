#include "headrace/formats/arrays/mds_sample.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "headrace/formats/arrays/little_endian.h"
#include "headrace/formats/text/json.h"
#include "headrace/io/utf8.h"

namespace headrace::mds {
namespace {

using Column = SampleDecoder::Column;
using DecodeValue = StatusOr<Element> (*)(const Column&, const Buffer&);

constexpr int kJsonDepthMax = 32;

// By the byte that stands for the type in an "ndarray" value.
constexpr std::pair<uint8_t, DType> kNumberTypes[] = {
    {8, DType::kUint8},    {9, DType::kInt8},    {16, DType::kUint16}, {17, DType::kInt16},
    {18, DType::kFloat16}, {32, DType::kUint32}, {33, DType::kInt32},  {34, DType::kFloat32},
    {64, DType::kUint64},  {65, DType::kInt64},  {66, DType::kFloat64}};

// Pillow's modes whose bytes are an array of what Pillow shows, and their channels.
constexpr struct {
  std::string_view name;
  DType dtype;
  int64_t channels;
} kPilModes[] = {{"L", DType::kUint8, 1},    {"LA", DType::kUint8, 2}, {"RGB", DType::kUint8, 3},
                 {"RGBA", DType::kUint8, 4}, {"I", DType::kInt32, 1},  {"F", DType::kFloat32, 1},
                 {"I;16", DType::kUint16, 1}};

// Removes the first `size` bytes from `rest`, and gives them.
StatusOr<Buffer> TakeBytes(Buffer& rest, uint64_t size) {
  if (size > rest.size()) {
    return DataError("it needs ", size, " more bytes, but has ", rest.size());
  }
  return std::exchange(rest, rest.Slice(size, rest.size() - size)).Slice(0, size);
}

StatusOr<uint64_t> TakeUnsigned(Buffer& rest, size_t width) {
  HR_ASSIGN_OR_RETURN(const Buffer bytes, TakeBytes(rest, width));
  uint64_t number = 0;
  CopyBytes(bytes.view(), reinterpret_cast<char*>(&number));
  return number;
}

Status CheckNoneLeft(const Buffer& rest) {
  return rest.size() == 0 ? Status() : DataError("it has ", rest.size(), " bytes too many");
}

// A copy, since a value is not aligned within its sample.
StatusOr<Element> ArrayOf(DType dtype, const Shape& shape, const Buffer& bytes) {
  const std::optional<size_t> items = ItemCount(shape);
  if (!items || *items * ItemSize(dtype) != bytes.size()) {
    return DataError("its ", bytes.size(), " bytes are no ", DTypeName(dtype), ShapeText(shape));
  }
  return Element(Tensor(dtype, shape, Buffer::CopyOf(bytes.view())));
}

StatusOr<Element> DecodeArray(const Column& column, const Buffer& bytes) {
  Buffer rest = bytes;
  std::optional<DType> dtype = column.dtype;
  if (!dtype) {
    HR_ASSIGN_OR_RETURN(const uint64_t code, TakeUnsigned(rest, 1));
    const auto* type = std::ranges::find(kNumberTypes, code, [](auto type) { return type.first; });
    if (type == std::end(kNumberTypes)) return DataError("its type, ", code, ", is unknown");
    dtype = type->second;
  }
  if (column.shape) return ArrayOf(*dtype, *column.shape, rest);
  // Six bits count the axes, and two give the width of their sizes.
  HR_ASSIGN_OR_RETURN(const uint64_t axes, TakeUnsigned(rest, 1));
  if (axes / 4 > kRankMax) return DataError("it has more than ", kRankMax, " axes");
  Shape shape;
  while (shape.size() < axes / 4) {
    HR_ASSIGN_OR_RETURN(const uint64_t size, TakeUnsigned(rest, size_t{1} << axes % 4));
    shape.push_back(static_cast<int64_t>(size));
  }
  return ArrayOf(*dtype, shape, rest);
}

template <Blob::Kind kKind>
StatusOr<Element> DecodeBlob(const Column&, const Buffer& bytes) {
  if (kKind == Blob::Kind::kText && !IsUtf8(bytes.view())) return DataError("it is not UTF-8");
  return Element(Blob{kKind, bytes});
}

StatusOr<Element> DecodeInt(const Column&, const Buffer& bytes) {
  if (bytes.size() != 8) return DataError("its ", bytes.size(), " bytes are no int64");
  return Element(NumberAt<int64_t>(bytes.view()));
}

StatusOr<Element> DecodeIntText(const Column&, const Buffer& bytes) {
  if (int64_t number = 0; absl::SimpleAtoi(Piece(bytes.view()), &number)) return Element(number);
  return DataError(Quoted(bytes.view()), " is no integer of 64 bits");
}

StatusOr<Element> DecodeFloatText(const Column&, const Buffer& bytes) {
  if (double number = 0; absl::SimpleAtod(Piece(bytes.view()), &number)) return Element(number);
  return DataError(Quoted(bytes.view()), " is no number");
}

StatusOr<Element> DecodeJson(const Column&, const Buffer& bytes) {
  if (!IsUtf8(bytes.view())) return DataError("it is not UTF-8");
  HR_ASSIGN_OR_RETURN(const JsonParser parser,
                      JsonParser::Make(v1::Format::JsonLines::default_instance(), kJsonDepthMax));
  return parser.Parse(bytes.view()).value;
}

StatusOr<Element> DecodePil(const Column&, const Buffer& bytes) {
  Buffer rest = bytes;
  HR_ASSIGN_OR_RETURN(const int64_t width, TakeUnsigned(rest, 4));
  HR_ASSIGN_OR_RETURN(const int64_t height, TakeUnsigned(rest, 4));
  HR_ASSIGN_OR_RETURN(const uint64_t mode_bytes, TakeUnsigned(rest, 4));
  HR_ASSIGN_OR_RETURN(const Buffer name, TakeBytes(rest, mode_bytes));
  for (const auto& mode : kPilModes) {
    if (mode.name == name.view()) return ArrayOf(mode.dtype, {height, width, mode.channels}, rest);
  }
  return DataError("images of the mode ", Quoted(name.view()), " are not supported");
}

// After `kReservedBytes`: the number of items, the size of each (all uint32), and the items.
template <DecodeValue kDecodeItem, size_t kReservedBytes>
StatusOr<Element> DecodeList(const Column& column, const Buffer& bytes) {
  Buffer rest = bytes;
  HR_RETURN_IF_ERROR(TakeBytes(rest, kReservedBytes).status());
  HR_ASSIGN_OR_RETURN(const uint64_t count, TakeUnsigned(rest, 4));
  HR_ASSIGN_OR_RETURN(const Buffer sizes, TakeBytes(rest, 4 * count));
  Nest list{.kind = Nest::Kind::kList};
  for (size_t i = 0; i < count; ++i) {
    HR_ASSIGN_OR_RETURN(const Buffer item,
                        TakeBytes(rest, NumberAt<uint32_t>(sizes.view(), 4 * i)));
    if (item.size() == 0) return DataError("its image ", i, " is empty");
    HR_ASSIGN_OR_RETURN(list.items.emplace_back(), kDecodeItem(column, item));
  }
  HR_RETURN_IF_ERROR(CheckNoneLeft(rest));
  return Element(std::move(list));
}

constexpr DecodeValue kAsBytes = DecodeBlob<Blob::Kind::kBytes>;
constexpr std::pair<std::string_view, DecodeValue> kEncodings[] = {
    {"bytes", kAsBytes},
    {"jpeg", kAsBytes},
    {"png", kAsBytes},
    {"str", DecodeBlob<Blob::Kind::kText>},
    {"str_decimal", DecodeBlob<Blob::Kind::kText>},
    {"pkl", DecodeBlob<Blob::Kind::kObject>},
    {"int", DecodeInt},
    {"str_int", DecodeIntText},
    {"str_float", DecodeFloatText},
    {"json", DecodeJson},
    {"ndarray", DecodeArray},
    {"pil", DecodePil},
    {"list[pil]", DecodeList<DecodePil, 4>},
    {"list[jpeg]", DecodeList<kAsBytes, 4>},
    {"list[png]", DecodeList<kAsBytes, 4>},
    {"jpeg_array", DecodeList<kAsBytes, 0>},
    {"jpegarray", DecodeList<kAsBytes, 0>}};

std::optional<DType> NumberType(std::string_view name) {
  for (const auto& [code, dtype] : kNumberTypes) {
    if (name == DTypeName(dtype)) return dtype;
  }
  return std::nullopt;
}

// Beside those of the table there are "float32", "ndarray:float32" and "ndarray:float32:2,3".
// Returns whether the encoding is known.
bool ParseEncoding(const std::string& encoding, Column& column) {
  for (const auto& [name, decode] : kEncodings) {
    if (name == encoding) column.decode = decode;
  }
  if (column.decode) return true;
  column.decode = DecodeArray;
  const std::vector<std::string> parts = absl::StrSplit(encoding, ':');
  if (parts.size() > 3 || (parts.size() > 1 && parts[0] != "ndarray")) return false;
  column.dtype = NumberType(parts[parts.size() == 1 ? 0 : 1]);
  if (parts.size() != 2) column.shape.emplace();
  if (parts.size() == 3) {
    for (const absl::string_view size : absl::StrSplit(parts[2], ',')) {
      if (!absl::SimpleAtoi(size, &column.shape->emplace_back())) return false;
    }
    if (column.shape->size() > kRankMax) return false;
  }
  return column.dtype.has_value();
}

}  // namespace

StatusOr<SampleDecoder> SampleDecoder::Create(const v1::Source::Mds& mds) {
  SampleDecoder decoder;
  for (const v1::Source::Mds::Column& given : mds.columns()) {
    Column& column = decoder.columns_.emplace_back(Column{.name = given.name()});
    if (given.has_size()) column.size = given.size();
    if (given.is_left_out()) continue;
    if (given.encoding() == "pkl" && !mds.allows_pickles()) {
      return InvalidArgument("the column ", Quoted(column.name),
                             " holds pickles, which can run any code; leave it out with fields=, "
                             "or pass allow_pickle=True if you trust the data");
    }
    if (!ParseEncoding(given.encoding(), column)) {
      return DataError("the column ", Quoted(column.name), " has the unknown encoding ",
                       Quoted(given.encoding()), "; leave it out with fields=");
    }
  }
  return decoder;
}

StatusOr<Element> SampleDecoder::Decode(const Buffer& sample) const {
  Buffer rest = sample;
  const auto unsized = std::ranges::count_if(columns_, [](const Column& c) { return !c.size; });
  HR_ASSIGN_OR_RETURN(Buffer sizes, TakeBytes(rest, 4 * unsized));
  Nest dict;
  for (const Column& column : columns_) {
    const Status status = [&]() -> Status {
      const uint64_t size = column.size ? *column.size : *TakeUnsigned(sizes, 4);
      HR_ASSIGN_OR_RETURN(const Buffer bytes, TakeBytes(rest, size));
      if (!column.decode) return {};
      dict.keys.emplace_back(column.name);
      HR_ASSIGN_OR_RETURN(dict.items.emplace_back(), column.decode(column, bytes));
      return {};
    }();
    if (!status.ok()) return WithContext(status, "column " + Quoted(column.name));
  }
  HR_RETURN_IF_ERROR(CheckNoneLeft(rest));
  return Element(std::move(dict));
}

}  // namespace headrace::mds
