#pragma once

#include <cstddef>
#include <string>

#include "headrace/base/buffer.h"

namespace headrace {

// Reads a whole regular file of at most `bytes_max` bytes. Errors name the path.
StatusOr<Buffer> ReadFile(const std::string& path, size_t bytes_max,
                          Allocator& allocator = HeapAllocator());

}  // namespace headrace
