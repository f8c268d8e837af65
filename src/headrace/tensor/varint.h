// Integers as bytes: varints (seven bits to a byte, as in protobuf) and the machine's own layout.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

// A view of the number's own memory.
template <typename T>
std::string_view RawBytes(const T& number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

inline void AppendVarint(uint64_t number, std::string& bytes) {
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  bytes += static_cast<char>(number);
}

// Removes a varint from the start of `bytes`. False if there is no whole one. Unlike protobuf's
// reader, it takes inputs of over 2 GiB.
inline bool TakeVarint(std::string_view& bytes, uint64_t& number) {
  constexpr size_t kBytesMax = 10;
  if (!bytes.empty() && static_cast<uint8_t>(bytes[0]) < 0x80) {  // As most tags and lengths are.
    number = static_cast<uint8_t>(bytes[0]);
    bytes.remove_prefix(1);
    return true;
  }
  number = 0;
  for (size_t i = 0; i < std::min(bytes.size(), kBytesMax); ++i) {
    const auto byte = static_cast<uint8_t>(bytes[i]);
    number |= uint64_t{byte & 0x7fU} << (7 * i);
    if (byte >= 0x80) continue;
    bytes.remove_prefix(i + 1);
    return true;
  }
  return false;
}

// TensorFlow stores a tensor of strings as all their lengths and then all their bytes. These two
// read the halves. Each gives none if `bytes` do not fit.
inline std::optional<std::vector<uint64_t>> TakeLengths(std::string_view& bytes, size_t count) {
  if (count > bytes.size()) return std::nullopt;
  std::vector<uint64_t> lengths(count);
  for (uint64_t& length : lengths) {
    if (!TakeVarint(bytes, length)) return std::nullopt;
  }
  return lengths;
}

inline std::optional<std::vector<std::string>> SplitByLengths(std::string_view bytes,
                                                              std::span<const uint64_t> lengths) {
  std::vector<std::string> strings;
  strings.reserve(lengths.size());
  for (const uint64_t length : lengths) {
    if (length > bytes.size()) return std::nullopt;
    strings.emplace_back(bytes.substr(0, length));
    bytes.remove_prefix(length);
  }
  if (!bytes.empty()) return std::nullopt;
  return strings;
}

}  // namespace headrace
