// The stages that keep random access.
#pragma once

#include <memory>

#include "headrace/pipeline/transform.h"

namespace headrace {

using IndexedPtr = std::shared_ptr<const Indexed>;

// `length` is the input's. Take needs no stage: it only shortens the length.
IndexedPtr ShuffleIndexed(IndexedPtr input, uint64_t length, uint64_t stage);
// Gives every `step`th sample, from `first` on.
IndexedPtr StrideIndexed(IndexedPtr input, uint64_t first, uint64_t step);
IndexedPtr RepeatIndexed(IndexedPtr input, uint64_t length);
IndexedPtr TransformIndexed(IndexedPtr input, std::shared_ptr<const Transform> transform);
// The context's shift applies if it is `resizable`.
IndexedPtr BatchIndexed(IndexedPtr input, uint64_t length, Batcher batcher, bool resizable);

}  // namespace headrace
