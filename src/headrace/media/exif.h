#pragma once

#include <string_view>

namespace headrace {

// The EXIF orientation of a JPEG, PNG or WebP file, from 1 to 8. It is 1, which means upright, if
// the file has none or its EXIF data is malformed.
int ReadExifOrientation(std::string_view file);

}  // namespace headrace
