#include "headrace/formats/text/numbers.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "headrace/tensor/pad.h"

namespace headrace {
namespace {

// From here on, rounding gives infinity.
constexpr double kFloat16Overflow = 65520;
constexpr double kFloat32Overflow = 0x1.ffffffp127;

template <typename T>
bool Put(T value, char* item) {
  std::memcpy(item, &value, sizeof value);
  return true;
}

template <typename T>
T Get(const char* item) {
  T value;
  std::memcpy(&value, item, sizeof value);
  return value;
}

template <typename T, typename Integer>
bool PutInRange(Integer value, char* item) {
  return std::in_range<T>(value) && Put(static_cast<T>(value), item);
}

template <typename Integer>
bool StoreInteger(Integer value, DType dtype, char* item) {
  switch (dtype) {
    case DType::kInt8:
      return PutInRange<int8_t>(value, item);
    case DType::kInt16:
      return PutInRange<int16_t>(value, item);
    case DType::kInt32:
      return PutInRange<int32_t>(value, item);
    case DType::kInt64:
      return PutInRange<int64_t>(value, item);
    case DType::kUint8:
      return PutInRange<uint8_t>(value, item);
    case DType::kUint16:
      return PutInRange<uint16_t>(value, item);
    case DType::kUint32:
      return PutInRange<uint32_t>(value, item);
    case DType::kUint64:
      return PutInRange<uint64_t>(value, item);
    default:
      return StoreNumber(static_cast<double>(value), dtype, item);
  }
}

}  // namespace

DType DTypeOf(ValueType type) {
  using Column = v1::Format::Csv::Column;
  switch (type) {
    case Column::BOOL:
      return DType::kBool;
    case Column::INT8:
      return DType::kInt8;
    case Column::INT16:
      return DType::kInt16;
    case Column::INT32:
      return DType::kInt32;
    case Column::INT64:
      return DType::kInt64;
    case Column::UINT8:
      return DType::kUint8;
    case Column::UINT16:
      return DType::kUint16;
    case Column::UINT32:
      return DType::kUint32;
    case Column::UINT64:
      return DType::kUint64;
    case Column::FLOAT16:
      return DType::kFloat16;
    case Column::FLOAT32:
      return DType::kFloat32;
    case Column::FLOAT64:
      return DType::kFloat64;
    default:
      return DType::kText;
  }
}

bool StoreNumber(int64_t value, DType dtype, char* item) {
  return StoreInteger(value, dtype, item);
}

bool StoreNumber(uint64_t value, DType dtype, char* item) {
  return StoreInteger(value, dtype, item);
}

bool StoreNumber(double value, DType dtype, char* item) {
  if (dtype == DType::kFloat64) return Put(value, item);
  if (IsInteger(dtype)) {
    // Beyond 2^53 the text may have meant another integer than the one that the float holds.
    return value == std::floor(value) && std::abs(value) < 0x1p53 &&
           StoreInteger(static_cast<int64_t>(value), dtype, item);
  }
  const double overflow = dtype == DType::kFloat32 ? kFloat32Overflow : kFloat16Overflow;
  if (std::isfinite(value) && std::abs(value) >= overflow) return false;
  if (dtype == DType::kFloat32) return Put(static_cast<float>(value), item);
  const StatusOr<std::string> half = PadItem(DType::kFloat16, value, "");
  if (half.ok()) CopyBytes(*half, item);
  return half.ok();
}

Element ScalarOf(DType dtype, const char* item) {
  if (dtype == DType::kBool) return Element(*item != 0);
  if (dtype == DType::kInt64) return Element(Get<int64_t>(item));
  if (dtype == DType::kFloat64) return Element(Get<double>(item));
  return Element(Tensor(dtype, {}, Buffer::CopyOf({item, ItemSize(dtype)})));
}

Element UnsignedScalar(uint64_t value) {
  return ScalarOf(DType::kUint64, reinterpret_cast<const char*>(&value));
}

}  // namespace headrace
