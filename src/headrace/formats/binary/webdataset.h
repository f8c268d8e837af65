#pragma once

#include "headrace/formats/record_reader.h"

namespace headrace {

// Each record is a dict of "__key__" and the content of each member by its extension. A cut is
// where the headers of a sample's first member start, or the end marker. A sample is bad if it is
// too large, has an extension twice, has a link for a member, or has none of the wanted fields.
OpenFormat OpenWebDataset;

}  // namespace headrace
