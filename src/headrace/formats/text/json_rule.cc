#include "headrace/formats/text/json_rule.h"

#include <algorithm>

#include "headrace/formats/text/numbers.h"

namespace headrace {
namespace {

using JsonKeys = google::protobuf::RepeatedPtrField<v1::Format::JsonLines::Key>;
using Widening = JsonRule::Widening;

JsonRule& RuleFor(std::string_view key, JsonRule& parent) {
  auto found = parent.keys.find(key);
  if (found == parent.keys.end()) {
    found = parent.keys.emplace(key, std::make_unique<JsonRule>()).first;
  }
  return *found->second;
}

Status AddRules(const JsonKeys& keys, JsonRule& parent) {
  for (const v1::Format::JsonLines::Key& key : keys) {
    JsonRule& rule = RuleFor(key.name(), parent);
    rule.is_given = !key.has_fill() && key.keys().empty();
    if (key.has_type()) rule.type = DTypeOf(key.type());
    HR_RETURN_IF_ERROR(AddRules(key.keys(), rule));
    if (!key.has_fill()) continue;
    rule.fill = std::make_unique<JsonRule::Fill>();
    auto& [parser, value, stand_ins] = *rule.fill;
    if (ParseJsonText(parser, key.fill(), false, stand_ins).get(value)) {
      return InvalidArgument("fill[", Quoted(key.name()), "] is not JSON: ", Quoted(key.fill()));
    }
    if (value.type() == simdjson::dom::element_type::DOUBLE) rule.widening = Widening::kFloat;
  }
  return {};
}

Widening WideningFor(simdjson::dom::element value, const StandIns& stand_ins) {
  if (value.type() == simdjson::dom::element_type::DOUBLE) return Widening::kFloat;
  if (value.type() != simdjson::dom::element_type::UINT64) return Widening::kNone;
  const std::optional<std::string_view> word = stand_ins.NumberBehind(value);
  if (!word) return Widening::kUnsigned;
  const std::optional<StatusOr<Element>> number = OddNumber(*word);
  if (!number || !number->ok()) return Widening::kNone;
  return (*number)->As<double>() ? Widening::kFloat : Widening::kUnsigned;
}

// Only keys that need a rule get one, so that most records are converted without any.
bool NeedsRule(simdjson::dom::element value, const StandIns& stand_ins, int depth) {
  simdjson::dom::object object;
  if (value.get(object)) return WideningFor(value, stand_ins) != Widening::kNone;
  if (depth >= kNestingMax) return false;
  for (const simdjson::dom::key_value_pair entry : object) {
    if (NeedsRule(entry.value, stand_ins, depth + 1)) return true;
  }
  return false;
}

}  // namespace

const JsonRule* JsonRule::Find(std::string_view key) const {
  const auto found = keys.find(key);
  return found == keys.end() ? nullptr : found->second.get();
}

StatusOr<std::unique_ptr<JsonRule>> RuleOf(const v1::Format::JsonLines& options) {
  auto rule = std::make_unique<JsonRule>();
  HR_RETURN_IF_ERROR(AddRules(options.keys(), *rule));
  return rule;
}

void LearnWidening(simdjson::dom::object record, const StandIns& stand_ins, JsonRule& rule) {
  for (const simdjson::dom::key_value_pair entry : record) {
    if (!NeedsRule(entry.value, stand_ins, 0)) continue;
    JsonRule& inner = RuleFor(entry.key, rule);
    if (inner.is_given) continue;
    inner.widening = std::max(inner.widening, WideningFor(entry.value, stand_ins));
    if (simdjson::dom::object object; !entry.value.get(object)) {
      LearnWidening(object, stand_ins, inner);
    }
  }
}

}  // namespace headrace
