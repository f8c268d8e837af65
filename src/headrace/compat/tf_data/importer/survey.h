// Reads a registered graph, and finds at once all that stands in the way of running it.
#pragma once

#include <string_view>

#include "headrace/graph/graph.h"

namespace headrace::compat::importer {

struct Surveyed {
  graph::Function main;  // The graph's own nodes. Its one result is the dataset.
  graph::Library library;
  bool compressed = false;  // Whether a compressing map was left off.
};

// The functions that the result needs exist, do not call themselves, and are within the limits.
// With `files`, the first few thousand constant file names lie under them.
StatusOr<Surveyed> Survey(std::string_view graph_def, const DataRoot* files);

}  // namespace headrace::compat::importer
