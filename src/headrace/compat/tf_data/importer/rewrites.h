// Changes to a registered graph that leave less for the rest to know.
#pragma once

#include "headrace/compat/tf_data/importer/survey.h"

namespace headrace::compat::importer {

// Leaves off a compressing map, keeps captured variables apart, turns parse_example_dataset() into
// a map, and splits shuffle_and_repeat(). What is malformed stays so, for the survey to refuse.
void Rewrite(Surveyed& graph);

// Adds it under a name like its own that no function or op has, and returns that.
std::string AddFunction(graph::Function function, graph::Library& library);

}  // namespace headrace::compat::importer
