// The stages that keep random access.
#pragma once

#include <memory>

#include "headrace/pipeline/transform.h"

namespace headrace {

using IndexedPtr = std::shared_ptr<const Indexed>;

// `length` is the input's. Take needs no stage: it only shortens the length.
IndexedPtr ShuffleIndexed(IndexedPtr input, uint64_t length, uint64_t stage);
IndexedPtr SkipIndexed(IndexedPtr input, uint64_t count);
IndexedPtr RepeatIndexed(IndexedPtr input, uint64_t length);
IndexedPtr TransformIndexed(IndexedPtr input, std::shared_ptr<const Transform> transform);
IndexedPtr BatchIndexed(IndexedPtr input, uint64_t length, Batcher batcher);

}  // namespace headrace
