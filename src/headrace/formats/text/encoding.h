// From a file's bytes to UTF-8.
#pragma once

#include <string_view>

#include "headrace/io/byte_reader.h"
#include "headrace/proto/formats.pb.h"

namespace headrace {

inline constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

// Called at a file's start. Makes `bytes` give its text, decompressed and without a byte-order
// mark. A mark counts for more than the format's encoding. Text that is taken for UTF-8 is not
// checked.
Status StartText(ByteReader& bytes, const v1::Format& format);

// A DataError, which names the fix, unless `text` is UTF-8.
Status CheckUtf8(std::string_view text);

}  // namespace headrace
