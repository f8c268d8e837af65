// JSON values as the types that `types=` asks for.
#pragma once

#include <optional>

#include "headrace/formats/text/json_text.h"

namespace headrace {

// `value` is no list. Numbers and bools convert to each other and to text, and text that spells
// one converts back. It is a DataError if that would change the value, but floats are rounded.
StatusOr<Element> TypedScalar(simdjson::dom::element value, DType dtype, const StandIns& stand_ins);

// A list as an array of `dtype`, which is not text. None unless its lists have one length at each
// depth, and are nested at most `rank_max` deep.
std::optional<StatusOr<Element>> TypedArray(simdjson::dom::array list, DType dtype,
                                            const StandIns& stand_ins, size_t rank_max);

}  // namespace headrace
