// Two formats as TensorFlow reads them: any bytes, with no encoding and no header looked for.
#pragma once

#include "headrace/formats/record_reader.h"

namespace headrace::compat::importer {

inline constexpr uint64_t kRecordBytesMax = uint64_t{1} << 30;

// Each borrows `bytes`, which is at `from`.

// Lines end at LF, and lose every CR.
std::unique_ptr<RecordReader> ReadLines(ByteReader& bytes, Cut from);
// The file's last `footer_bytes` are no record.
std::unique_ptr<RecordReader> ReadFixed(ByteReader& bytes, Cut from, uint64_t record_bytes,
                                        uint64_t footer_bytes);

}  // namespace headrace::compat::importer
