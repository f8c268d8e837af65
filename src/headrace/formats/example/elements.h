// Parsed tf.train.Example records as samples and batches.
#pragma once

#include <span>

#include "headrace/formats/example/columns.h"
#include "headrace/tensor/element.h"

namespace headrace::example {

// A dict of the one record that `columns` has. A string with no axes is a blob, which may refer to
// the record's memory, and all else is a tensor.
StatusOr<Element> MakeSample(const Columns& columns, const Buffer& record, Allocator& allocator);

// What Stack would make of each record's sample. `records` are those in `columns`, at least one.
StatusOr<Element> MakeBatch(const Columns& columns, std::span<const Buffer* const> records,
                            Allocator& allocator);

// A dict of all that a record has, sorted by name. A feature is a tensor with one axis or a list of
// blobs, and a feature list is a list of those.
StatusOr<Element> ParseAll(const Buffer& record, Allocator& allocator);

}  // namespace headrace::example
