#include "headrace/tensor/tensor.h"

#include <array>
#include <utility>

#include "absl/strings/str_join.h"

namespace headrace {
namespace {

struct DTypeFacts {
  const char* name;
  size_t item_size;
};

constexpr std::array<DTypeFacts, kDTypeCount> kDTypes = {{
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float16", 2},
    {"float32", 4},
    {"float64", 8},
    {"complex64", 8},
    {"complex128", 16},
    {"bfloat16", 2},
    {"str", 0},
    {"bytes", 0},
}};

}  // namespace

const char* DTypeName(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].name; }

std::optional<DType> DTypeNamed(std::string_view name) {
  for (size_t number = 0; number < kDTypes.size(); ++number) {
    if (name == kDTypes[number].name) return static_cast<DType>(number);
  }
  return std::nullopt;
}

size_t ItemSize(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].item_size; }

std::optional<size_t> ItemCount(const Shape& shape) {
  constexpr size_t kItemsMax = size_t{1} << 56;  // Times any item size, this still fits.
  size_t count = 1;
  for (int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count) || count > kItemsMax) {
      return std::nullopt;
    }
  }
  return count;
}

std::string ShapeText(const Shape& shape) { return "[" + absl::StrJoin(shape, ", ") + "]"; }

Tensor::Tensor(DType dtype, Shape shape, Buffer data)
    : dtype_(dtype), shape_(std::move(shape)), data_(std::move(data)) {}

Tensor::Tensor(DType dtype, Shape shape, std::vector<std::string> strings)
    : dtype_(dtype), shape_(std::move(shape)) {
  auto owner = std::make_shared<std::vector<std::string>>(std::move(strings));
  strings_ = *owner;
  data_ = Buffer(std::move(owner), nullptr, 0);
}

size_t Tensor::ByteSize() const {
  size_t bytes = data_.size();
  for (const std::string& text : strings_) bytes += text.size();
  return bytes;
}

Tensor Tensor::Row(int64_t index) const {
  const size_t row_bytes = data_.size() / shape_[0];
  const size_t row_strings = strings_.size() / shape_[0];
  Tensor row(dtype_, Shape(shape_.begin() + 1, shape_.end()),
             data_.Slice(index * row_bytes, row_bytes));
  row.strings_ = strings_.subspan(index * row_strings, row_strings);
  return row;
}

std::string Tensor::Describe() const { return DTypeName(dtype_) + ShapeText(shape_); }

}  // namespace headrace
