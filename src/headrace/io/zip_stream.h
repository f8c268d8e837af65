#pragma once

#include <memory>

#include "headrace/io/file.h"

namespace headrace {

// The content of the one file in a zip archive. Folders and litter do not count, and an archive
// with more files or none is a DataError. So is damage, which may show only at the content's end.
StatusOr<std::unique_ptr<ByteStream>> OpenZipStream(File archive);

}  // namespace headrace
