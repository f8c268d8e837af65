// repeat: several passes over the input, each with randomness of its own.
#pragma once

#include <optional>

#include "headrace/pipeline/cursor.h"

namespace headrace {

// With no `count`, repeats until the input has proved to be empty.
CursorFactory RepeatLane(CursorFactory input, std::optional<uint64_t> count, uint32_t lanes);

}  // namespace headrace
