// Tells what a file is by its first bytes.
#pragma once

#include <cstddef>
#include <string_view>

#include "headrace/base/status.h"

namespace headrace {

inline bool HasAt(std::string_view bytes, size_t offset, std::string_view signature) {
  return bytes.size() >= offset && bytes.substr(offset).starts_with(signature);
}

// The DataError for a file that is in none of the `supported` formats. `format` is the file's, or
// null if the caller does not know it.
Status UnreadableFile(std::string_view bytes, const char* format, const char* supported);

}  // namespace headrace
