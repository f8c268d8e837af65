#include "headrace/formats/text/json.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "headrace/formats/registry.h"
#include "headrace/formats/text/json_rule.h"
#include "headrace/formats/text/json_types.h"
#include "headrace/formats/text/numbers.h"
#include "headrace/tensor/packed_nest.h"
#include "headrace/tensor/stack.h"

namespace headrace {
namespace {

namespace dom = simdjson::dom;

constexpr size_t kKeptParserBytes = 4 << 20;
constexpr size_t kFewKeys = 16;

Status TooDeep(int depth_max) {
  return DataError("it is nested more than ", depth_max,
                   " deep; max_depth= sets that limit, up to ", kNestingMax);
}

Status LoneSurrogate() {
  return DataError("a string has a lone surrogate such as \\ud83d, which UTF-8 cannot hold; ",
                   "surrogates='replace' puts U+FFFD in its place");
}

// In all its methods, `rule` is null for a value that has none.
class Converter {
 public:
  Converter(const StandIns& stand_ins, int depth_max)
      : stand_ins_(stand_ins), depth_max_(depth_max) {}

  StatusOr<Element> Convert(dom::element value, int depth, const JsonRule* rule) {
    if (value.is_array()) return List(value.get_array().value_unsafe(), depth + 1, rule);
    if (value.is_string() && stand_ins_.HasSurrogate(value.get_string().value_unsafe())) {
      return LoneSurrogate();
    }
    if (rule && rule->type) return TypedScalar(value, *rule->type, stand_ins_);
    switch (value.type()) {
      case dom::element_type::OBJECT:
        return Dict(value.get_object().value_unsafe(), depth + 1, rule);
      case dom::element_type::STRING:
        return Element(Blob{Blob::Kind::kText, Buffer::CopyOf(value.get_string().value_unsafe())});
      case dom::element_type::INT64:
        return Element(value.get_int64().value_unsafe());
      case dom::element_type::UINT64: {
        const std::optional<std::string_view> word = stand_ins_.NumberBehind(value);
        if (auto number = word ? OddNumber(*word) : std::nullopt) return *std::move(number);
        return UnsignedScalar(value.get_uint64().value_unsafe());
      }
      case dom::element_type::DOUBLE:
        return Element(value.get_double().value_unsafe());
      case dom::element_type::BOOL:
        return Element(value.get_bool().value_unsafe());
      default:
        return Element();
    }
  }

  StatusOr<Element> Select(dom::object object,
                           const google::protobuf::RepeatedPtrField<std::string>& fields,
                           const JsonRule* rule) {
    Nest dict{.keys = {fields.begin(), fields.end()}};
    dict.items.reserve(fields.size());
    for (const std::string& field : fields) {
      std::optional<dom::element> last;
      for (const dom::key_value_pair entry : object) {
        if (entry.key == field) last = entry.value;
      }
      HR_ASSIGN_OR_RETURN(dict.items.emplace_back(),
                          last ? ValueOf(field, *last, 1, rule) : Missing(field, 1, rule));
    }
    return Element(std::move(dict));
  }

  // For a key that an object lacks. `outer` is the object's rule.
  StatusOr<Element> Missing(std::string_view key, int depth, const JsonRule* outer) {
    const JsonRule* rule = outer ? outer->Find(key) : nullptr;
    if (rule && rule->fill) return Filled(depth, *rule);
    return DataError(
        "it lacks the key ", Quoted(key), ", which ",
        rule && rule->type ? "types=" : "fields=", " names; fill= can give it a value");
  }

 private:
  // `outer` is the rule of the object that has the key.
  StatusOr<Element> ValueOf(std::string_view key, dom::element value, int depth,
                            const JsonRule* outer) {
    if (stand_ins_.HasSurrogate(key)) return LoneSurrogate();
    const JsonRule* rule = outer ? outer->Find(key) : nullptr;
    if (!rule) return Convert(value, depth, nullptr);
    if (value.is_null() && rule->fill) return Filled(depth, *rule);
    if (value.is_null() && rule->type) {
      return DataError("the key ", Quoted(key), " is null; fill= can give it a value");
    }
    StatusOr<Element> result = Apply(value, depth, *rule);
    if (!result.ok()) return WithContext(result.status(), "key " + Quoted(key));
    return result;
  }

  // For the whole value of a key.
  StatusOr<Element> Apply(dom::element value, int depth, const JsonRule& rule) {
    if (value.type() == dom::element_type::INT64 && !rule.type) {
      return Widened(value.get_int64().value_unsafe(), rule.widening);
    }
    if (value.is_array() && MakesArrays(&rule)) {
      // A batch adds an axis.
      const size_t rank_max = std::min<size_t>(std::max(depth_max_ - depth, 0), kRankMax - 1);
      auto array = TypedArray(value.get_array().value_unsafe(), *rule.type, stand_ins_, rank_max);
      if (array) return *std::move(array);
    }
    return Convert(value, depth, &rule);
  }

  static Element Widened(int64_t value, JsonRule::Widening widening) {
    if (widening == JsonRule::Widening::kUnsigned && value >= 0) return UnsignedScalar(value);
    if (widening != JsonRule::Widening::kFloat) return Element(value);
    const StatusOr<double> number = ExactFloat(value);
    return number.ok() ? Element(*number) : Element(value);
  }

  // The fill's own nulls are filled in turn only by the rules below it, so this ends.
  StatusOr<Element> Filled(int depth, const JsonRule& rule) const {
    if (rule.fill->value.is_null()) return Element();
    Converter converter(rule.fill->stand_ins, depth_max_);
    converter.values_ = values_;
    return converter.Apply(rule.fill->value, depth, rule);
  }

  static bool MakesArrays(const JsonRule* rule) {
    return rule && rule->type && *rule->type != DType::kText;
  }

  StatusOr<Element> List(dom::array array, int depth, const JsonRule* rule) {
    if (depth > depth_max_) return TooDeep(depth_max_);
    if (MakesArrays(rule)) {
      if (auto typed = TypedArray(array, *rule->type, stand_ins_, 1)) return *std::move(typed);
    }
    if (Packs(array.size())) return PackedList(array, depth, rule);
    Nest list{.kind = Nest::Kind::kList};
    list.items.reserve(array.size());
    for (const dom::element item : array) {
      HR_ASSIGN_OR_RETURN(list.items.emplace_back(), Convert(item, depth, rule));
    }
    return Element(std::move(list));
  }

  // A key that comes again keeps its first place and takes its last value.
  StatusOr<Element> Dict(dom::object object, int depth, const JsonRule* rule) {
    if (depth > depth_max_) return TooDeep(depth_max_);
    if (Packs(object.size())) return PackedDict(object, depth, rule);
    Nest dict;
    dict.keys.reserve(object.size());
    dict.items.reserve(object.size());
    std::unordered_map<std::string_view, size_t> places;
    for (const dom::key_value_pair entry : object) {
      Key key = std::string(entry.key);
      const size_t place = object.size() <= kFewKeys
                               ? std::ranges::find(dict.keys, key) - dict.keys.begin()
                               : places.try_emplace(entry.key, places.size()).first->second;
      if (place == dict.keys.size()) {
        dict.keys.push_back(std::move(key));
        dict.items.emplace_back();
      }
      HR_ASSIGN_OR_RETURN(dict.items[place], ValueOf(entry.key, entry.value, depth, rule));
    }
    HR_RETURN_IF_ERROR(AddMissing(object, depth, rule, [&](const std::string& key, Element value) {
      dict.keys.emplace_back(key);
      dict.items.push_back(std::move(value));
    }));
    return Element(std::move(dict));
  }

  template <typename Add>
  Status AddMissing(dom::object object, int depth, const JsonRule* rule, Add add) {
    if (!rule) return {};
    for (const auto& [key, inner] : rule->keys) {
      if (!inner->is_needed() || !object.at_key(key).error()) continue;
      HR_ASSIGN_OR_RETURN(Element value, Missing(key, depth, rule));
      add(key, std::move(value));
    }
    return {};
  }

  // Once true it stays so, and all that is within a packed nest is packed too.
  bool Packs(size_t count) { return (values_ += count) > kUnpackedValuesMax; }

  StatusOr<Element> PackedList(dom::array array, int depth, const JsonRule* rule) {
    NestPacker list(Nest::Kind::kList);
    const bool is_plain = !rule || !rule->type;
    for (const dom::element item : array) {
      if (is_plain && item.type() == dom::element_type::INT64) {
        list.Add(item.get_int64().value_unsafe());
      } else if (is_plain && item.type() == dom::element_type::DOUBLE) {
        list.Add(item.get_double().value_unsafe());
      } else {
        HR_ASSIGN_OR_RETURN(const Element value, Convert(item, depth, rule));
        list.Add(value);
      }
    }
    return std::move(list).Finish();
  }

  StatusOr<Element> PackedDict(dom::object object, int depth, const JsonRule* rule) {
    absl::flat_hash_map<std::string_view, dom::element> last;
    for (const dom::key_value_pair entry : object) {
      const auto [place, is_new] = last.try_emplace(entry.key, entry.value);
      if (is_new) continue;
      // A value that is replaced may still make the record bad.
      const dom::element replaced = std::exchange(place->second, entry.value);
      HR_RETURN_IF_ERROR(ValueOf(entry.key, replaced, depth, rule).status());
    }
    NestPacker dict(Nest::Kind::kDict);
    for (const dom::key_value_pair entry : object) {
      const auto kept = last.extract(entry.key);
      if (!kept) continue;
      HR_ASSIGN_OR_RETURN(const Element value, ValueOf(entry.key, kept.mapped(), depth, rule));
      dict.Add(entry.key, value);
    }
    HR_RETURN_IF_ERROR(
        AddMissing(object, depth, rule,
                   [&](const std::string& key, const Element& value) { dict.Add(key, value); }));
    return std::move(dict).Finish();
  }

  const StandIns& stand_ins_;
  int depth_max_;
  size_t values_ = 0;  // In the nests that have been begun.
};

dom::parser& KeptParser() {
  thread_local dom::parser parser;
  return parser;
}

// False if every number in the text is surely an int64. That is far quicker than parsing it.
bool MayHaveWideNumber(std::string_view text) {
  constexpr int kInt64DigitsMax = 18;
  int digits = 0;
  for (const char c : text) {
    if (c == 'N' || c == 'I') return true;  // NaN or Infinity.
    if (digits > 0 && (c == '.' || c == 'e' || c == 'E')) return true;
    digits = absl::ascii_isdigit(c) ? digits + 1 : 0;
    if (digits > kInt64DigitsMax) return true;
  }
  return false;
}

ParsedJson Explain(simdjson::error_code error, std::string_view text, int depth_max) {
  if (error == simdjson::DEPTH_ERROR) return {TooDeep(depth_max)};
  if (error == simdjson::MEMALLOC || error == simdjson::CAPACITY) {
    return {Error(StatusCode::kResourceExhausted, "no room to parse ", text.size(), " bytes")};
  }
  if (error == simdjson::STRING_ERROR) return {DataError("a string has a bad escape")};
  const char* cause = error == simdjson::UNCLOSED_STRING   ? " (a string is not closed)"
                      : error == simdjson::UNESCAPED_CHARS ? " (a string has a control character)"
                      : error == simdjson::NUMBER_ERROR    ? " (a number is malformed)"
                                                           : "";
  return {DataError("it is not valid JSON", cause, ": ", Quoted(text)), true};
}

}  // namespace

JsonParser::JsonParser(const v1::Format::JsonLines& options, int depth_max)
    : options_(&options), depth_max_(depth_max) {}

StatusOr<JsonParser> JsonParser::Make(const v1::Format::JsonLines& options, int depth_max) {
  HR_RETURN_IF_ERROR(CheckDistinct("fields", options.fields()));
  JsonParser parser(options, depth_max);
  HR_ASSIGN_OR_RETURN(parser.rule_, RuleOf(options));
  for (const auto& [key, rule] : parser.rule_->keys) {
    if (!rule->fill) continue;
    const StandIns none;
    const Status status = Converter(none, depth_max).Missing(key, 1, parser.rule_.get()).status();
    if (!status.ok()) return InvalidArgument("fill[", Quoted(key), "]: ", Message(status));
  }
  return parser;
}

void JsonParser::Learn(std::span<const std::string_view> records) {
  const auto is_other_value = [](std::string_view record) {
    StandIns stand_ins;
    return !record.starts_with('{') &&
           !ParseJsonText(KeptParser(), record, true, stand_ins).error();
  };
  if (std::ranges::any_of(records, is_other_value)) return;
  for (const std::string_view record : records) {
    if (!MayHaveWideNumber(record)) continue;
    StandIns stand_ins;
    dom::object object;
    if (ParseJsonText(KeptParser(), record, true, stand_ins).get(object)) continue;
    LearnWidening(object, stand_ins, *rule_);
  }
}

ParsedJson JsonParser::Parse(std::string_view record) const {
  dom::parser own;  // For a long text, so that its memory is given back.
  dom::parser& parser = record.size() > kKeptParserBytes ? own : KeptParser();
  StandIns stand_ins;
  dom::element root;
  const simdjson::error_code error =
      ParseJsonText(parser, record, options_->replaces_surrogates(), stand_ins).get(root);
  if (error) return Explain(error, record, depth_max_);
  Converter converter(stand_ins, depth_max_);
  const JsonRule* rule = rule_->keys.empty() ? nullptr : rule_.get();
  const bool selects = !options_->fields().empty();
  if (!root.is_object()) {
    if (!selects && options_->keys().empty()) return {converter.Convert(root, 0, nullptr)};
    return {DataError("it is not a JSON object, which ",
                      selects ? "fields= needs" : "types= and fill= need")};
  }
  if (!selects) return {converter.Convert(root, 0, rule)};
  return {converter.Select(root.get_object().value_unsafe(), options_->fields(), rule)};
}

}  // namespace headrace
