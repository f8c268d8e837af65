// Defines Convert, of tensors.h.

#include <Eigen/Core>
#include <algorithm>
#include <limits>

#include "headrace/ops/simd.h"
#include "headrace/ops/tensors.h"

namespace headrace::ops {
namespace {

struct Bool {
  uint8_t byte;
};

template <typename T>
constexpr bool kIsShortReal = std::is_same_v<T, Eigen::half> || std::is_same_v<T, Eigen::bfloat16>;

template <typename To, typename From>
To ConvertItem(From x) {
  if constexpr (std::is_same_v<From, Bool>) {
    return x.byte != 0;
  } else if constexpr (std::is_same_v<To, Bool>) {
    return {x != 0};
  } else if constexpr (kIsShortReal<From> || kIsShortReal<To>) {
    return static_cast<To>(static_cast<float>(x));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
    if (x <= static_cast<From>(Limits::min())) return Limits::min();
    return std::isnan(x) ? 0 : static_cast<To>(x);
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): an int8 is a number.
  }
}

using Conversion = void (*)(const void* from, void* to, int64_t count);

template <typename To, typename From>
void ConvertItems(const void* from, void* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    static_cast<To*>(to)[i] = ConvertItem<To>(static_cast<const From*>(from)[i]);
  }
}

// Items pass through a wide type, so the loops grow with the types and not with their pairs.
struct Route {
  Conversion widen = nullptr;
  Conversion narrow = nullptr;
};

template <typename T>
Route RouteOf(bool has_real) {
  if constexpr (std::is_integral_v<T> || std::is_same_v<T, Bool>) {
    if (!has_real) return {ConvertItems<int64_t, T>, ConvertItems<T, int64_t>};
  }
  return {ConvertItems<double, T>, ConvertItems<T, double>};
}

StatusOr<Route> FindRoute(DType dtype, bool has_real) {
  // By DType.
  constexpr Route (*kRoutes[kDTypeCount])(bool) = {RouteOf<Bool>,
                                                   RouteOf<int8_t>,
                                                   RouteOf<int16_t>,
                                                   RouteOf<int32_t>,
                                                   RouteOf<int64_t>,
                                                   RouteOf<uint8_t>,
                                                   RouteOf<uint16_t>,
                                                   RouteOf<uint32_t>,
                                                   RouteOf<uint64_t>,
                                                   RouteOf<Eigen::half>,
                                                   RouteOf<float>,
                                                   RouteOf<double>,
                                                   nullptr,
                                                   nullptr,
                                                   RouteOf<Eigen::bfloat16>};
  const auto route = kRoutes[static_cast<size_t>(dtype)];
  if (!route) return Unsupported(dtype);
  return route(has_real);
}

}  // namespace

bool IsReal(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBfloat16 || dtype == DType::kFloat32 ||
         dtype == DType::kFloat64;
}

StatusOr<Tensor> Convert(const Device& device, const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  const bool has_real = IsReal(tensor.dtype()) || IsReal(dtype);
  HR_ASSIGN_OR_RETURN(const Route from, FindRoute(tensor.dtype(), has_real));
  HR_ASSIGN_OR_RETURN(const Route to, FindRoute(dtype, has_real));
  HR_ASSIGN_OR_RETURN(Tensor result, NewTensor(device, dtype, tensor.shape()));
  const int64_t count = Count(tensor);
  // Every pipeline of images has one of these.
  if (tensor.dtype() == DType::kUint8 && dtype == DType::kFloat32) {
    Pixels().bytes_to_floats(Items<uint8_t>(tensor), Items<float>(result), count);
    return result;
  }
  if (tensor.dtype() == DType::kFloat32 && dtype == DType::kUint8) {
    Pixels().floats_to_bytes(Items<float>(tensor), Items<uint8_t>(result), count);
    return result;
  }
  constexpr int64_t kBlockItems = 512;
  alignas(Buffer::kAlignment) char block[kBlockItems * sizeof(double)];
  for (int64_t done = 0; done < count; done += kBlockItems) {
    const int64_t size = std::min(kBlockItems, count - done);
    from.widen(Items<char>(tensor) + done * ItemSize(tensor.dtype()), block, size);
    to.narrow(block, Items<char>(result) + done * ItemSize(dtype), size);
  }
  return result;
}

}  // namespace headrace::ops
