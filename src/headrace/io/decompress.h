#pragma once

#include <cstdint>
#include <string_view>

#include "headrace/io/byte_reader.h"

namespace headrace {

// Whether a file that starts so is of a kind that Decompress unpacks.
bool IsCompressed(std::string_view start);

// Called at a file's start. If its content is gzip, zlib, zstd, xz, bzip2 or a zip archive of one
// file, makes `bytes` give what that holds. Data that is damaged or truncated, or that comes to
// more than `bytes_max`, is then a DataError. A file may have several members, frames or streams,
// and zeros after them. A zstd window or an xz dictionary may have up to 2 GiB. Other well-known
// containers, such as lz4 and Parquet, are refused by name.
Status Decompress(ByteReader& bytes, uint64_t bytes_max);

}  // namespace headrace
