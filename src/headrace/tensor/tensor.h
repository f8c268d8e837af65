#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "headrace/base/buffer.h"

namespace headrace {

// The numbers are part of the wire format.
enum class DType : uint8_t {
  kBool = 0,
  kInt8 = 1,
  kInt16 = 2,
  kInt32 = 3,
  kInt64 = 4,
  kUint8 = 5,
  kUint16 = 6,
  kUint32 = 7,
  kUint64 = 8,
  kFloat16 = 9,
  kFloat32 = 10,
  kFloat64 = 11,
  kComplex64 = 12,
  kComplex128 = 13,
  kBfloat16 = 14,
  kText = 15,   // UTF-8 strings of any length.
  kBytes = 16,  // Byte strings of any length.
};
inline constexpr int kDTypeCount = 17;

// NumPy's name for the type.
const char* DTypeName(DType dtype);
std::optional<DType> DTypeNamed(std::string_view name);
// Zero for strings.
size_t ItemSize(DType dtype);
inline bool IsString(DType dtype) { return dtype == DType::kText || dtype == DType::kBytes; }

using Shape = absl::InlinedVector<int64_t, 4>;
inline constexpr size_t kRankMax = 32;

// None if a size is negative or the product is over 2^56.
std::optional<size_t> ItemCount(const Shape& shape);
// For example "[8, 3]".
std::string ShapeText(const Shape& shape);

// A dense row-major array. Copies share their values.
class Tensor {
 public:
  // `data` holds exactly the items of `shape`.
  Tensor(DType dtype, Shape shape, Buffer data);
  Tensor(DType dtype, Shape shape, std::vector<std::string> strings);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  // Empty for strings.
  const Buffer& data() const { return data_; }
  // Empty for numbers.
  std::span<const std::string> strings() const { return strings_; }

  size_t ByteSize() const;
  // A view of one index of the first axis.
  Tensor Row(int64_t index) const;
  void Freeze() { data_.Freeze(); }
  // For example "uint8[224, 224, 3]".
  std::string Describe() const;

 private:
  DType dtype_;
  Shape shape_;
  Buffer data_;  // For strings, has no bytes and owns the list.
  std::span<const std::string> strings_;
};

}  // namespace headrace
