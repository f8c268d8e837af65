#include "headrace/formats/checkpoint/bundle_data.h"

#include "headrace/io/checksum.h"
#include "headrace/tensor/varint.h"

namespace headrace::bundle {
namespace {

struct Checksum : MaskedCrc {
  // A string's length counts as four bytes if it fits in them, though it is stored as a varint.
  void AddLength(uint64_t length) { Add(RawBytes(length).substr(0, length > UINT32_MAX ? 8 : 4)); }
};

// None if they are damaged.
std::optional<std::vector<std::string>> DecodeStrings(std::string_view bytes, size_t count,
                                                      uint32_t wanted) {
  const auto lengths = TakeLengths(bytes, count);
  if (!lengths) return std::nullopt;
  Checksum checksum;
  for (const uint64_t length : *lengths) checksum.AddLength(length);
  if (!bytes.starts_with(RawBytes(checksum.value()))) return std::nullopt;
  checksum.Add(bytes);
  if (checksum.value() != wanted) return std::nullopt;
  return SplitByLengths(bytes.substr(sizeof(uint32_t)), *lengths);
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
  checksum.Add(RawBytes(of_lengths));
  pending += RawBytes(of_lengths);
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
