// For tests: valid nodes of the ops for which random inputs would almost never be valid.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "headrace/base/random.h"
#include "headrace/ops/attrs.h"

namespace headrace::ops {

// The entries that the other samples give a table.
inline constexpr char kSampleFile[] = "1\t0.5\n2\t0.5\n";

struct SampleNode {
  Attrs attrs;
  std::vector<Value> inputs;  // A dead one is left to the caller.
};

// None for other ops. A sample may read the file at `path`, which should hold kSampleFile.
std::optional<SampleNode> SampleFor(const std::string& op, const std::string& path, Random& random);

}  // namespace headrace::ops
