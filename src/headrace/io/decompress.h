#pragma once

#include <cstdint>
#include <string_view>

#include "headrace/io/byte_reader.h"

namespace headrace {

// Whether a file that starts so is gzip, zlib or zstd.
bool IsCompressed(std::string_view start);

// Called at a file's start. If its content is gzip, zlib or zstd, makes `bytes` give what that
// holds. Data that is damaged or truncated, or that comes to more than `bytes_max`, is then a
// DataError. A file may have several gzip members or zstd frames, and zeros after them. A zstd
// window may have up to 2 GiB. Other well-known containers, such as xz and Parquet, are refused by
// name.
Status Decompress(ByteReader& bytes, uint64_t bytes_max);

}  // namespace headrace
