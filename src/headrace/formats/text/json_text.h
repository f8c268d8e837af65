// Has simdjson parse what Python's json module reads. Where simdjson would refuse a text, it gets
// stand-ins for the words in question.
#pragma once

#include <simdjson.h>

#include <optional>
#include <string_view>
#include <vector>

#include "headrace/tensor/element.h"

namespace headrace {

// What a parsed text has in place of what simdjson refuses. It refers to that text.
struct StandIns {
  // The word that `value` stands for: NaN, an infinity or a very large integer.
  std::optional<std::string_view> NumberBehind(simdjson::dom::element value) const;
  // Whether a string or a key had a lone surrogate.
  bool HasSurrogate(std::string_view string) const;

  std::vector<std::string_view> numbers;
  bool surrogates = false;
};

// With `replaces_surrogates`, a lone one becomes U+FFFD, and needs no stand-in.
simdjson::simdjson_result<simdjson::dom::element> ParseJsonText(simdjson::dom::parser& parser,
                                                                std::string_view text,
                                                                bool replaces_surrogates,
                                                                StandIns& stand_ins);

// None unless the word is a number that simdjson refuses, or reads as unsigned.
std::optional<StatusOr<Element>> OddNumber(std::string_view word);

}  // namespace headrace
