// Slurm's compressed lists.
#pragma once

#include <string>
#include <vector>

#include "headrace/base/status.h"

namespace headrace {

// "gpu[08-10,12],r[1-2]n[1-2]" gives gpu08, gpu09, gpu10, gpu12, r1n1, r1n2, r2n1 and r2n2.
StatusOr<std::vector<std::string>> ExpandHostList(const std::string& text);

// "2(x3),1" gives 2, 2, 2 and 1.
StatusOr<std::vector<uint32_t>> ExpandCounts(const std::string& text);

}  // namespace headrace
