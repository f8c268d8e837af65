#include "headrace/formats/checkpoint/bundle_data.h"

#include "headrace/io/checksum.h"

namespace headrace::bundle {
namespace {

template <typename T>
std::string_view BytesOf(const T& number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

struct Checksum : MaskedCrc {
  // A string's length counts as four bytes if it fits in them, though it is stored as a varint.
  void AddLength(uint64_t length) { Add(BytesOf(length).substr(0, length > UINT32_MAX ? 8 : 4)); }
};

void AppendVarint(uint64_t number, std::string& bytes) {
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  bytes += static_cast<char>(number);
}

// Protobuf's reader stops at 2 GiB, and a tensor may be larger.
std::optional<uint64_t> TakeVarint(std::string_view& bytes) {
  uint64_t number = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    number |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return number;
  }
  return std::nullopt;
}

// None if they are damaged.
std::optional<std::vector<std::string>> DecodeStrings(std::string_view bytes, size_t count,
                                                      uint32_t wanted) {
  if (count > bytes.size()) return std::nullopt;
  Checksum checksum;
  std::vector<uint64_t> lengths(count);
  for (uint64_t& length : lengths) {
    const std::optional<uint64_t> number = TakeVarint(bytes);
    if (!number) return std::nullopt;
    checksum.AddLength(length = *number);
  }
  if (!bytes.starts_with(BytesOf(checksum.value()))) return std::nullopt;
  checksum.Add(bytes);
  if (checksum.value() != wanted) return std::nullopt;
  bytes.remove_prefix(sizeof(uint32_t));
  std::vector<std::string> strings;
  strings.reserve(count);
  for (const uint64_t length : lengths) {
    if (length > bytes.size()) return std::nullopt;
    strings.emplace_back(bytes.substr(0, length));
    bytes.remove_prefix(length);
  }
  if (!bytes.empty()) return std::nullopt;
  return strings;
}

}  // namespace

StatusOr<uint32_t> EncodeTensor(const Tensor& tensor,
                                absl::FunctionRef<Status(std::string_view)> write) {
  Checksum checksum;
  if (!IsString(tensor.dtype())) {
    checksum.Add(tensor.data().view());
    HR_RETURN_IF_ERROR(write(tensor.data().view()));
    return checksum.value();
  }
  constexpr size_t kPendingBytesMax = 1 << 20;
  std::string pending;
  for (const std::string& text : tensor.strings()) {
    AppendVarint(text.size(), pending);
    checksum.AddLength(text.size());
  }
  const uint32_t of_lengths = checksum.value();
  checksum.Add(BytesOf(of_lengths));
  pending += BytesOf(of_lengths);
  for (const std::string& text : tensor.strings()) {
    checksum.Add(text);
    pending += text;
    if (pending.size() <= kPendingBytesMax) continue;
    HR_RETURN_IF_ERROR(write(pending));
    pending.clear();
  }
  HR_RETURN_IF_ERROR(write(pending));
  return checksum.value();
}

StatusOr<Tensor> DecodeTensor(DType dtype, const Shape& shape, Buffer bytes, uint32_t checksum) {
  const std::optional<size_t> count = ItemCount(shape);
  if (count && IsString(dtype)) {
    auto strings = DecodeStrings(bytes.view(), *count, checksum);
    if (strings) return Tensor(dtype, shape, *std::move(strings));
    return DataError("the strings do not match their lengths or their checksum");
  }
  if (!count || bytes.size() != *count * ItemSize(dtype)) {
    return DataError(bytes.size(), " bytes do not match the tensor's type and shape");
  }
  Checksum actual;
  actual.Add(bytes.view());
  if (actual.value() != checksum) return DataError("the bytes do not match their checksum");
  return Tensor(dtype, shape, std::move(bytes));
}

}  // namespace headrace::bundle
