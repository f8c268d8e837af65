// The header of NumPy's .npy files. Errors do not name the file.
#pragma once

#include <string>
#include <string_view>

#include "headrace/tensor/tensor.h"

namespace headrace::npy {

inline constexpr std::string_view kMagic = "\x93NUMPY";
// Of rows or bytes. Keeps sums from overflowing.
inline constexpr uint64_t kCountMax = uint64_t{1} << 60;

struct Header {
  uint64_t rows() const { return shape[0]; }
  uint64_t OffsetOf(uint64_t row) const { return bytes + row * row_bytes; }
  // For example "int32[8, 3]".
  std::string DescribeRow() const;
  // Fails unless a file of this size has just the array. The error begins with `file`.
  Status CheckFileSize(const std::string& file, uint64_t size) const;

  uint64_t bytes = 0;  // Its own, after which the array starts.
  DType dtype = DType::kBool;
  uint32_t item_bytes = 0;  // In the file, where strings are padded to one length.
  bool is_big_endian = false;
  Shape shape;
  uint64_t row_bytes = 0;
};

// How many bytes ParseHeader needs, from the first 12.
StatusOr<uint64_t> HeaderBytes(std::string_view start);
StatusOr<Header> ParseHeader(std::string_view bytes);

}  // namespace headrace::npy
