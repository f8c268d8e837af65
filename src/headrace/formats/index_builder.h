// Scans a file for the starts of its records.
#pragma once

#include <atomic>

#include "headrace/base/thread_pool.h"
#include "headrace/formats/record_index.h"

namespace headrace {

// Counts the bytes of files that have been scanned.
using ScanProgress = std::atomic<uint64_t>;

// `format` has passed CheckFormat, and `described` describes `file`. Bad records get a place like
// any other, but damage that loses the rest of the file is an error.
StatusOr<RecordIndex> BuildIndex(const v1::Format& format, const File& file,
                                 const IndexedFile& described, ThreadPool& threads,
                                 ScanProgress& progress);

}  // namespace headrace
