// A job's constant as one run of bytes, which a process maps and uses in place.
//
// The bytes are the size of a v1::ConstantLayout (64 bits), that message, and the parts of the
// constant's encoding, each aligned. A part that is a mapping of a file is named by its path.
#pragma once

#include <string>
#include <vector>

#include "headrace/tensor/element.h"

namespace headrace::service {

// The bytes, in pieces that share the element's memory.
StatusOr<std::vector<Buffer>> LayOut(const Element& value);

// Accepts any bytes. A file that this host lacks, or has another version of, is a worker's fault.
// Writes to the result reach no file.
StatusOr<Element> ReadLayout(const Buffer& bytes);

// Maps bytes of a file. Pages are shared with other processes until they are written to.
StatusOr<Buffer> MapPrivately(int file, uint64_t offset, size_t size);

}  // namespace headrace::service
