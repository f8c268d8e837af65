// Compares the Python stages of two ranks, to tell why they have different jobs.
//
// A summary has a line for each value that the stages hold: a digest, a space and the value's path,
// such as "map(encode) -> args.local_rank". python/headrace/_code/differences.py makes them.
#pragma once

#include <string>
#include <string_view>

namespace headrace::service {

// The paths of the first few values that differ, in words. Any bytes are accepted.
std::string NameDifferences(std::string_view one, std::string_view other);

}  // namespace headrace::service
