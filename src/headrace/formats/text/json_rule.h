// What is to become of a JSON value, as `types=`, `fill=` and a file's first records say.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "headrace/formats/text/json_text.h"
#include "headrace/proto/formats.pb.h"

namespace headrace {

// The rule of a list is that of its items.
struct JsonRule {
  // What an integer becomes, if that holds it exactly and no type is given.
  enum class Widening { kNone, kUnsigned, kFloat };

  struct Fill {
    simdjson::dom::parser parser;  // Owns `value`.
    simdjson::dom::element value;
    StandIns stand_ins;
  };

  // Null if the key has no rule.
  const JsonRule* Find(std::string_view key) const;
  // Whether an object that lacks this key cannot be left as it is.
  bool is_needed() const { return type || fill; }

  std::optional<DType> type;
  std::unique_ptr<Fill> fill;  // For a value that is missing or null.
  bool is_given = false;       // The options settle its type, so nothing is learned.
  Widening widening = Widening::kNone;
  std::map<std::string, std::unique_ptr<JsonRule>, std::less<>> keys;  // Of an object.
};

// The rule of a whole record. It borrows `options`.
StatusOr<std::unique_ptr<JsonRule>> RuleOf(const v1::Format::JsonLines& options);

// See JsonParser::Learn.
void LearnWidening(simdjson::dom::object record, const StandIns& stand_ins, JsonRule& rule);

}  // namespace headrace
