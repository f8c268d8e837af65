#include "headrace/tensor/cast.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

namespace headrace {
namespace {

// Calls `visit` with a zero of the C++ type for `dtype`, which can be cast.
template <typename Visit>
auto VisitType(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::kBool:
      return visit(false);
    case DType::kInt8:
      return visit(int8_t{});
    case DType::kInt16:
      return visit(int16_t{});
    case DType::kInt32:
      return visit(int32_t{});
    case DType::kUint8:
      return visit(uint8_t{});
    case DType::kUint16:
      return visit(uint16_t{});
    case DType::kUint32:
      return visit(uint32_t{});
    case DType::kUint64:
      return visit(uint64_t{});
    case DType::kFloat32:
      return visit(0.0F);
    case DType::kFloat64:
      return visit(0.0);
    default:
      return visit(int64_t{});
  }
}

template <typename To, typename From>
bool CanHold(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_floating_point_v<To> && std::is_floating_point_v<From>) {
    return !std::isfinite(value) || std::abs(value) <= Limits::max();
  } else if constexpr (std::is_floating_point_v<To>) {
    return static_cast<long double>(static_cast<To>(value)) == static_cast<long double>(value);
  } else if constexpr (std::is_floating_point_v<From>) {
    return value >= static_cast<From>(Limits::min()) && value < std::ldexp(1, Limits::digits) &&
           value == std::floor(value);
  } else {
    // The plus signs make an int of a bool.
    return std::cmp_greater_equal(+value, +Limits::min()) &&
           std::cmp_less_equal(+value, +Limits::max());
  }
}

// `from` need not be aligned.
template <typename To, typename From>
Status CastItems(const char* from, size_t count, char* to, DType dtype) {
  for (size_t i = 0; i < count; ++i) {
    std::conditional_t<std::is_same_v<From, bool>, uint8_t, From> stored;
    std::memcpy(&stored, from + i * sizeof stored, sizeof stored);
    const auto value = static_cast<From>(stored);
    if (!CanHold<To>(value)) [[unlikely]] {
      return DataError("it has ", +value, " at index ", i, ", which ", DTypeName(dtype),
                       " cannot hold");
    }
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number here.
    reinterpret_cast<To*>(to)[i] = static_cast<To>(value);
  }
  return {};
}

}  // namespace

bool CanCast(DType dtype) { return dtype <= DType::kFloat64 && dtype != DType::kFloat16; }

StatusOr<Tensor> Cast(const Tensor& array, DType dtype, Allocator& allocator) {
  if (array.dtype() == dtype) return array;
  if (!CanCast(array.dtype()) || !CanCast(dtype)) {
    return DataError("it is ", array.Describe(), ", which cannot be made ", DTypeName(dtype));
  }
  const size_t count = array.data().size() / ItemSize(array.dtype());
  HR_ASSIGN_OR_RETURN(Buffer data, allocator.Allocate(count * ItemSize(dtype)));
  HR_RETURN_IF_ERROR(VisitType(array.dtype(), [&]<typename From>(From) {
    return VisitType(dtype, [&]<typename To>(To) {
      return CastItems<To, From>(array.data().data(), count, data.data(), dtype);
    });
  }));
  return Tensor(dtype, array.shape(), std::move(data));
}

}  // namespace headrace
