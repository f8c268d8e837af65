#include "headrace/formats/text/json.h"

#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "headrace/tensor/packed_nest.h"

namespace headrace {
namespace {

namespace dom = simdjson::dom;

constexpr uint64_t kFirstStandIn = uint64_t{1} << 63;
constexpr size_t kKeptParserBytes = 4 << 20;
constexpr size_t kFewKeys = 16;

Element Unsigned(uint64_t value) {
  const std::string_view bytes(reinterpret_cast<const char*>(&value), sizeof value);
  return Element(Tensor(DType::kUint64, {}, Buffer::CopyOf(bytes)));
}

Status TooDeep(int depth_max) {
  return DataError("it is nested more than ", depth_max,
                   " deep; max_depth= sets that limit, up to ", kNestingMax);
}

// None unless the word is a number that simdjson refuses, or reads as unsigned.
std::optional<StatusOr<Element>> OddNumber(std::string_view word) {
  if (word == "NaN") return Element(std::nan(""));
  const std::string_view digits = word.substr(word.starts_with('-') ? 1 : 0);
  const bool numeric = !digits.empty() && digits[0] >= '1' && digits[0] <= '9';
  if (numeric && std::ranges::all_of(digits, absl::ascii_isdigit)) {
    if (int64_t value = 0; absl::SimpleAtoi(Piece(word), &value)) return std::nullopt;
    if (uint64_t value = 0; absl::SimpleAtoi(Piece(word), &value)) return Unsigned(value);
    return DataError("the integer ", Quoted(word),
                     " does not fit 64 bits; store it as a string, or leave it out with fields=");
  }
  double value = 0;
  if ((numeric || digits == "Infinity") && absl::SimpleAtod(Piece(word), &value) &&
      std::isinf(value)) {
    return Element(value);
  }
  return std::nullopt;
}

// Puts kFirstStandIn + i in place of each odd number, where i is its index in `numbers`.
std::string ReplaceOddNumbers(std::string_view text, std::vector<std::string_view>& numbers) {
  std::string result;
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    if (text[start] == '"') {
      for (end = start + 1; end < text.size() && text[end] != '"'; ++end) end += text[end] == '\\';
      ++end;
    } else {
      end = std::max(text.find_first_of("\"[]{},: \t", start), start + 1);
    }
    const std::string_view word = text.substr(start, end - start);
    if (OddNumber(word)) {
      if (numbers.empty() || numbers.back() != word) numbers.push_back(word);
      absl::StrAppend(&result, kFirstStandIn + numbers.size() - 1);
    } else {
      result += word;
    }
  }
  return result;
}

class Converter {
 public:
  Converter(std::span<const std::string_view> odd_numbers, int depth_max)
      : odd_numbers_(odd_numbers), depth_max_(depth_max) {}

  StatusOr<Element> Convert(dom::element value, int depth) {
    switch (value.type()) {
      case dom::element_type::OBJECT:
        return Dict(value.get_object().value_unsafe(), depth + 1);
      case dom::element_type::ARRAY:
        return List(value.get_array().value_unsafe(), depth + 1);
      case dom::element_type::STRING:
        return Element(Blob{Blob::Kind::kText, Buffer::CopyOf(value.get_string().value_unsafe())});
      case dom::element_type::INT64:
        return Element(value.get_int64().value_unsafe());
      case dom::element_type::UINT64: {
        const uint64_t number = value.get_uint64().value_unsafe();
        const uint64_t index = number - kFirstStandIn;
        if (index >= odd_numbers_.size()) return Unsigned(number);
        return OddNumber(odd_numbers_[index]).value_or(Unsigned(number));
      }
      case dom::element_type::DOUBLE:
        return Element(value.get_double().value_unsafe());
      case dom::element_type::BOOL:
        return Element(value.get_bool().value_unsafe());
      default:
        return Element();
    }
  }

  StatusOr<Element> Select(dom::element value, std::span<const std::string> fields) {
    dom::object object;
    if (value.get(object)) return DataError("it is not a JSON object, which fields= needs");
    Nest dict{.keys = {fields.begin(), fields.end()}};
    dict.items.reserve(fields.size());
    for (const std::string& field : fields) {
      std::optional<dom::element> last;
      for (const dom::key_value_pair entry : object) {
        if (entry.key == field) last = entry.value;
      }
      if (!last) return DataError("it lacks the key ", Quoted(field), ", which fields= names");
      HR_ASSIGN_OR_RETURN(dict.items.emplace_back(), Convert(*last, 1));
    }
    return Element(std::move(dict));
  }

 private:
  StatusOr<Element> List(dom::array array, int depth) {
    if (depth > depth_max_) return TooDeep(depth_max_);
    if (Packs(array.size())) return PackedList(array, depth);
    Nest list{.kind = Nest::Kind::kList};
    list.items.reserve(array.size());
    for (const dom::element item : array) {
      HR_ASSIGN_OR_RETURN(list.items.emplace_back(), Convert(item, depth));
    }
    return Element(std::move(list));
  }

  // A key that comes again keeps its first place and takes its last value.
  StatusOr<Element> Dict(dom::object object, int depth) {
    if (depth > depth_max_) return TooDeep(depth_max_);
    if (Packs(object.size())) return PackedDict(object, depth);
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
      HR_ASSIGN_OR_RETURN(dict.items[place], Convert(entry.value, depth));
    }
    return Element(std::move(dict));
  }

  // Once true it stays so, and all that is within a packed nest is packed too.
  bool Packs(size_t count) { return (values_ += count) > kUnpackedValuesMax; }

  StatusOr<Element> PackedList(dom::array array, int depth) {
    NestPacker list(Nest::Kind::kList);
    for (const dom::element item : array) {
      if (item.type() == dom::element_type::INT64) {
        list.Add(item.get_int64().value_unsafe());
      } else if (item.type() == dom::element_type::DOUBLE) {
        list.Add(item.get_double().value_unsafe());
      } else {
        HR_ASSIGN_OR_RETURN(const Element value, Convert(item, depth));
        list.Add(value);
      }
    }
    return std::move(list).Finish();
  }

  StatusOr<Element> PackedDict(dom::object object, int depth) {
    absl::flat_hash_map<std::string_view, dom::element> last;
    for (const dom::key_value_pair entry : object) {
      const auto [place, is_new] = last.try_emplace(entry.key, entry.value);
      // A value that is replaced may still make the record bad.
      if (!is_new)
        HR_RETURN_IF_ERROR(Convert(std::exchange(place->second, entry.value), depth).status());
    }
    NestPacker dict(Nest::Kind::kDict);
    for (const dom::key_value_pair entry : object) {
      const auto kept = last.extract(entry.key);
      if (!kept) continue;
      HR_ASSIGN_OR_RETURN(const Element value, Convert(kept.mapped(), depth));
      dict.Add(entry.key, value);
    }
    return std::move(dict).Finish();
  }

  std::span<const std::string_view> odd_numbers_;
  int depth_max_;
  size_t values_ = 0;  // In the nests that have been begun.
};

ParsedJson Explain(simdjson::error_code error, std::string_view text, int depth_max) {
  if (error == simdjson::DEPTH_ERROR) return {TooDeep(depth_max)};
  if (error == simdjson::MEMALLOC || error == simdjson::CAPACITY) {
    return {Error(StatusCode::kResourceExhausted, "no room to parse ", text.size(), " bytes")};
  }
  if (error == simdjson::STRING_ERROR) {
    return {
        DataError("a string has a bad escape, or a lone surrogate such as \\ud83d, which UTF-8 "
                  "cannot hold")};
  }
  const char* cause = error == simdjson::UNCLOSED_STRING   ? " (a string is not closed)"
                      : error == simdjson::UNESCAPED_CHARS ? " (a string has a control character)"
                      : error == simdjson::NUMBER_ERROR    ? " (a number is malformed)"
                                                           : "";
  return {DataError("it is not valid JSON", cause, ": ", Quoted(text)), true};
}

}  // namespace

ParsedJson ParseJson(std::string_view text, std::span<const std::string> fields, int depth_max) {
  thread_local dom::parser shared;
  dom::parser own;  // For a long text, so that its memory is given back.
  dom::parser& parser = text.size() > kKeptParserBytes ? own : shared;
  dom::element root;
  std::vector<std::string_view> odd_numbers;
  simdjson::error_code error = parser.parse(text.data(), text.size()).get(root);
  if (error) error = parser.parse(ReplaceOddNumbers(text, odd_numbers)).get(root);
  if (error) return Explain(error, text, depth_max);
  Converter converter(odd_numbers, depth_max);
  return {fields.empty() ? converter.Convert(root, 0) : converter.Select(root, fields)};
}

}  // namespace headrace
