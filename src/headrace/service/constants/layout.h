// A job's constant as one block of bytes, which a process can map and use in place.
//
// The block holds the size of a v1::ConstantLayout (64 bits), that message, and the aligned parts
// of the constant's encoding. A part that is a memory-mapped file is named by its path, not copied.
#pragma once

#include <vector>

#include "headrace/tensor/element.h"

namespace headrace::service {

// The block, as a list of buffers that share the element's memory.
StatusOr<std::vector<Buffer>> LayOut(const Element& value);

// Safe on any input. If a mapped file is missing or different on this host, the error is a worker
// fault (AsWorkerFault). Writes to the result reach no file.
StatusOr<Element> ReadLayout(const Buffer& bytes);

// Maps bytes of a file. Pages are shared with other processes until they are written to.
StatusOr<Buffer> MapPrivately(int file, uint64_t offset, size_t size);

}  // namespace headrace::service
