#pragma once

#include "headrace/formats/record_reader.h"

namespace headrace {

OpenFormat OpenTextLines;

}  // namespace headrace
