#pragma once

#include <bit>
#include <cstring>
#include <string_view>

namespace headrace {

// The number at `offset`, which need not be aligned. It must lie within `bytes`.
template <typename T>
T NumberAt(std::string_view bytes, size_t offset = 0) {
  static_assert(std::endian::native == std::endian::little);
  T number;
  std::memcpy(&number, bytes.data() + offset, sizeof(T));
  return number;
}

}  // namespace headrace
