// Reading the samples that a host function yields for one input: a split, or flat_map's argument.
#pragma once

#include <memory>

#include "headrace/pipeline/source.h"

namespace headrace {

// What it refers to must outlive the readers made from it.
struct Expander {
  const Function& function;
  const Describer& describer;
  uint64_t stage = 0;
  bool numbers_samples = false;  // Whether outputs get origins of their own, or the input's.
};

// A generator cannot seek, so this runs it through its first `offset` outputs.
StatusOr<std::unique_ptr<SplitReader>> Expand(const Expander& expander, const Sample& input,
                                              uint64_t offset, const Context& context);

}  // namespace headrace
