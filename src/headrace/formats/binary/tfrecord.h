#pragma once

#include "headrace/formats/record_reader.h"

namespace headrace {

// Each record is a blob of bytes, and a cut is where a record's length starts. A record that is too
// large, or whose data fails its checksum, is bad. A length that fails its own ends the file.
OpenFormat OpenTfRecord;

}  // namespace headrace
