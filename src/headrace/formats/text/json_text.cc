#include "headrace/formats/text/json_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "headrace/formats/text/numbers.h"

namespace headrace {
namespace {

constexpr uint64_t kFirstStandIn = uint64_t{1} << 63;
// Two of Unicode's noncharacters, which are set aside for such uses.
constexpr std::string_view kSurrogateStandIn = "\xEF\xB7\x90\xEF\xB7\xAF";
constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";
constexpr size_t kEscapeBytes = 6;

enum class Half { kNone, kHigh, kLow };

// Of the escape, such as \ud83d, with which `text` starts.
Half HalfAt(std::string_view text) {
  if (text.size() < kEscapeBytes || !text.starts_with("\\u")) return Half::kNone;
  unsigned unit = 0;
  std::from_chars(text.data() + 2, text.data() + kEscapeBytes, unit, 16);
  if (unit < 0xD800 || unit > 0xDFFF) return Half::kNone;
  return unit < 0xDC00 ? Half::kHigh : Half::kLow;
}

// Moves the string with which `text` starts to `result`. True if it had a lone surrogate.
bool MoveString(std::string_view& text, std::string_view replacement, std::string& result) {
  const auto move = [&](size_t count) {
    result += text.substr(0, count);
    text.remove_prefix(std::min(count, text.size()));
  };
  bool replaced = false;
  move(1);
  for (move(text.find_first_of("\"\\")); text.starts_with('\\'); move(text.find_first_of("\"\\"))) {
    const Half half = HalfAt(text);
    if (half == Half::kNone) {
      move(2);
    } else if (half == Half::kHigh && HalfAt(text.substr(kEscapeBytes)) == Half::kLow) {
      move(2 * kEscapeBytes);
    } else {
      result += replacement;
      text.remove_prefix(kEscapeBytes);
      replaced = true;
    }
  }
  move(1);
  return replaced;
}

// An odd number becomes kFirstStandIn + i, where i is its index in `stand_ins.numbers`.
std::string WithStandIns(std::string_view text, bool replaces_surrogates, StandIns& stand_ins) {
  std::string result;
  std::vector<std::string_view>& numbers = stand_ins.numbers;
  while (!text.empty()) {
    if (text.starts_with('"')) {
      const bool replaced =
          MoveString(text, replaces_surrogates ? kReplacementCharacter : kSurrogateStandIn, result);
      stand_ins.surrogates |= replaced && !replaces_surrogates;
      continue;
    }
    const size_t end = std::max<size_t>(text.find_first_of("\"[]{},: \t\r\n"), 1);
    const std::string_view word = text.substr(0, end);
    text.remove_prefix(word.size());
    if (OddNumber(word)) {
      if (numbers.empty() || numbers.back() != word) numbers.push_back(word);
      absl::StrAppend(&result, kFirstStandIn + numbers.size() - 1);
    } else {
      result += word;
    }
  }
  return result;
}

}  // namespace

std::optional<std::string_view> StandIns::NumberBehind(simdjson::dom::element value) const {
  if (value.type() != simdjson::dom::element_type::UINT64) return std::nullopt;
  const uint64_t index = value.get_uint64().value_unsafe() - kFirstStandIn;
  return index < numbers.size() ? std::optional(numbers[index]) : std::nullopt;
}

bool StandIns::HasSurrogate(std::string_view string) const {
  return surrogates && string.find(kSurrogateStandIn) != std::string_view::npos;
}

simdjson::simdjson_result<simdjson::dom::element> ParseJsonText(simdjson::dom::parser& parser,
                                                                std::string_view text,
                                                                bool replaces_surrogates,
                                                                StandIns& stand_ins) {
  auto root = parser.parse(text.data(), text.size());
  if (!root.error()) return root;
  return parser.parse(WithStandIns(text, replaces_surrogates, stand_ins));
}

std::optional<StatusOr<Element>> OddNumber(std::string_view word) {
  if (word == "NaN") return Element(std::nan(""));
  const std::string_view digits = word.substr(word.starts_with('-') ? 1 : 0);
  const bool numeric = !digits.empty() && digits[0] >= '1' && digits[0] <= '9';
  if (numeric && std::ranges::all_of(digits, absl::ascii_isdigit)) {
    if (int64_t value = 0; absl::SimpleAtoi(Piece(word), &value)) return std::nullopt;
    if (uint64_t value = 0; absl::SimpleAtoi(Piece(word), &value)) return UnsignedScalar(value);
    return DataError("the integer ", Quoted(word), " does not fit 64 bits; read it as str or ",
                     "float with types=, or leave it out with fields=");
  }
  double value = 0;
  if ((numeric || digits == "Infinity") && absl::SimpleAtod(Piece(word), &value) &&
      std::isinf(value)) {
    return Element(value);
  }
  return std::nullopt;
}

}  // namespace headrace
