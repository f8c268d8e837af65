// JSON files that hold one array. Each record is an item of it. A cut is where an item starts, or
// the closing bracket. An item that is not valid JSON ends the file, since it may have hidden the
// starts of others.
#include <algorithm>
#include <utility>
#include <vector>

#include "headrace/formats/registry.h"
#include "headrace/formats/text/encoding.h"
#include "headrace/formats/text/json.h"
#include "headrace/formats/text/line_reader.h"

namespace headrace {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";
constexpr size_t kKeyBytesMax = 1 << 20;
constexpr size_t kKeysShown = 8;

// Finds the comma, colon or closing bracket that follows a value, which may arrive in pieces.
class ValueScanner {
 public:
  // Its index in `text`, or else the size.
  size_t Scan(std::string_view text) {
    for (size_t i = 0; i < text.size(); ++i) {
      const char c = text[i];
      if (in_string_) {
        in_string_ = is_escaped_ || c != '"';
        is_escaped_ = !is_escaped_ && c == '\\';
      } else if (c == '"') {
        in_string_ = true;
      } else if (c == '[' || c == '{') {
        ++depth_;
      } else if (c == ']' || c == '}') {
        if (depth_-- == 0) return i;
      } else if (depth_ == 0 && (c == ',' || c == ':')) {
        return i;
      }
    }
    return text.size();
  }

 private:
  uint64_t depth_ = 0;
  bool in_string_ = false;
  bool is_escaped_ = false;
};

class JsonArrayReader final : public RecordReader {
 public:
  JsonArrayReader(ByteReader& bytes, const v1::Format& format, JsonParser parser)
      : bytes_(bytes), format_(format), parser_(std::move(parser)) {}

  Status Start(Cut from) {
    if (format_.json().has_array_key()) HR_RETURN_IF_ERROR(FindKey(format_.json().array_key()));
    HR_ASSIGN_OR_RETURN(const std::string_view first, SkipSpace());
    if (first != "[") return NotAnArray(first);
    bytes_.Consume(1);
    HR_RETURN_IF_ERROR(SkipSpace().status());
    HR_RETURN_IF_ERROR(LearnFromFirstItems());
    place_ = from.offset > bytes_.offset() ? from : Cut{bytes_.offset()};
    return bytes_.Seek(place_.offset);
  }

  StatusOr<std::optional<Record>> Next() override {
    HR_ASSIGN_OR_RETURN(const std::optional<std::string_view> item, PeekItem());
    if (!item) return std::nullopt;
    ParsedJson parsed = parser_.Parse(*item);
    if (parsed.malformed) {
      HR_RETURN_IF_ERROR(CheckUtf8(*item));
      return parsed.value.status();
    }
    HR_ASSIGN_OR_RETURN(const Cut start, Pass(item->size()));
    return Record{start, std::move(parsed.value)};
  }

  StatusOr<std::optional<Cut>> Skip() override {
    HR_ASSIGN_OR_RETURN(const std::optional<std::string_view> item, PeekItem());
    if (!item) return std::nullopt;
    return Pass(item->size());
  }

  void MoveTo(Cut start, uint64_t) override {
    place_ = start;
    is_excerpt_ = true;
    has_ended_ = false;
  }
  Cut Tell() const override { return place_; }

 private:
  Status LearnFromFirstItems() {
    HR_ASSIGN_OR_RETURN(std::string_view text, bytes_.Peek(JsonParser::kLearnedBytes));
    text = text.substr(0, JsonParser::kLearnedBytes);
    std::vector<std::string_view> items;
    for (bool goes_on = true; goes_on;) {
      text.remove_prefix(std::min(text.find_first_not_of(kJsonSpace), text.size()));
      const size_t size = ValueScanner().Scan(text);
      if (size == 0 || size == text.size()) break;
      items.push_back(text.substr(0, size));
      goes_on = text[size] == ',';
      text.remove_prefix(size + 1);
    }
    parser_.Learn(items);
    return {};
  }

  // Returns the next byte, or "" at the file's end.
  StatusOr<std::string_view> SkipSpace() {
    while (true) {
      HR_ASSIGN_OR_RETURN(const std::string_view text, bytes_.Peek());
      const size_t size = std::min(text.find_first_not_of(kJsonSpace), text.size());
      bytes_.Consume(size);
      if (size < text.size() || text.empty()) return text.substr(size, 1);
    }
  }

  // All up to what follows the value.
  StatusOr<std::string_view> PeekValue(uint64_t bytes_max) {
    ValueScanner scanner;
    for (size_t size = 0;;) {
      HR_ASSIGN_OR_RETURN(const std::string_view text, bytes_.Peek(size + 1));
      if (text.size() == size) return is_excerpt_ ? text : StatusOr<std::string_view>(Truncated());
      size += scanner.Scan(text.substr(size));
      if (size > bytes_max) return TooLong("the item", bytes_max);
      if (size < text.size()) return text.substr(0, size);
    }
  }

  Status SkipValue() {
    for (ValueScanner scanner;;) {
      HR_ASSIGN_OR_RETURN(const std::string_view text, bytes_.Peek());
      if (text.empty()) return Truncated();
      const size_t size = scanner.Scan(text);
      bytes_.Consume(size);
      if (size < text.size()) return {};
    }
  }

  // Moves to the key's value.
  Status FindKey(const std::string& wanted) {
    HR_ASSIGN_OR_RETURN(std::string_view next, SkipSpace());
    if (next != "{") return DataError("it holds no JSON object, which key= needs");
    HR_ASSIGN_OR_RETURN(const JsonParser keys,
                        JsonParser::Make(v1::Format::JsonLines::default_instance(), 1));
    std::string seen;
    for (size_t count = 0; next != "}"; ++count) {
      bytes_.Consume(1);
      HR_ASSIGN_OR_RETURN(next, SkipSpace());
      if (next == "}") break;
      HR_ASSIGN_OR_RETURN(const std::string_view text, PeekValue(kKeyBytesMax));
      const StatusOr<Element> key = keys.Parse(text).value;
      bytes_.Consume(text.size());
      HR_ASSIGN_OR_RETURN(next, SkipSpace());
      if (!key.ok() || !key->As<Blob>() || next != ":") return NotJson();
      bytes_.Consume(1);
      const std::string_view name = key->As<Blob>()->data.view();
      if (name == wanted) return {};
      if (count < kKeysShown) absl::StrAppend(&seen, count > 0 ? ", " : "; it has ", Quoted(name));
      HR_RETURN_IF_ERROR(SkipValue());
      HR_ASSIGN_OR_RETURN(next, SkipSpace());
      if (next != "," && next != "}") return NotJson();
    }
    return DataError("its object lacks the key ", Quoted(wanted), seen);
  }

  StatusOr<std::optional<std::string_view>> PeekItem() {
    if (has_ended_) return std::nullopt;
    HR_ASSIGN_OR_RETURN(const std::string_view first, SkipSpace());
    if (first.empty() && is_excerpt_) return std::nullopt;
    if (first == "]") {
      HR_RETURN_IF_ERROR(ReadToEnd());
      return std::nullopt;
    }
    HR_ASSIGN_OR_RETURN(const std::string_view item, PeekValue(format_.limits().record_bytes()));
    if (item.empty()) return NotJson();
    return item;
  }

  // Moves past the item and its comma, and returns where it started.
  StatusOr<Cut> Pass(size_t size) {
    bytes_.Consume(size);
    HR_ASSIGN_OR_RETURN(const std::string_view next, SkipSpace());
    if (next == ":" || next == "}") return NotJson();
    if (next == ",") bytes_.Consume(1);
    HR_RETURN_IF_ERROR(SkipSpace().status());
    return std::exchange(place_, {bytes_.offset(), place_.record + 1});
  }

  // That also reaches the checksum of a compressed file.
  Status ReadToEnd() {
    has_ended_ = true;
    bytes_.Consume(1);
    if (format_.json().has_array_key()) return bytes_.Seek(kFileEnd);
    HR_ASSIGN_OR_RETURN(const std::string_view next, SkipSpace());
    if (next.empty()) return {};
    return DataError("more follows the array; if each line is a record, read it with jsonl()");
  }

  Status NotAnArray(std::string_view first) const {
    if (format_.json().has_array_key()) {
      return DataError("the value of ", Quoted(format_.json().array_key()), " is not an array");
    }
    if (first != "{") return DataError("it does not hold a JSON array");
    return DataError("it holds an object, not an array. If one of its keys has the records, name ",
                     "that with key=; if each line is a record, read it with jsonl()");
  }
  Status NotJson() const { return DataError("it is not valid JSON near byte ", bytes_.offset()); }
  static Status Truncated() {
    return DataError("the file is truncated, or a string is not closed");
  }

  ByteReader& bytes_;
  const v1::Format& format_;
  JsonParser parser_;
  Cut place_;
  bool is_excerpt_ = false;
  bool has_ended_ = false;
};

StatusOr<JsonParser> ItemParserOf(const v1::Format& format) {
  return JsonParser::Make(format.json(), static_cast<int>(format.limits().nesting()));
}

StatusOr<std::unique_ptr<RecordReader>> OpenJsonArray(ByteReader& bytes, const v1::Format& format,
                                                      Cut from) {
  HR_RETURN_IF_ERROR(StartText(bytes, format));
  HR_ASSIGN_OR_RETURN(JsonParser parser, ItemParserOf(format));
  auto reader = std::make_unique<JsonArrayReader>(bytes, format, std::move(parser));
  HR_RETURN_IF_ERROR(reader->Start(from));
  return reader;
}

// Lines of JSON Lines may be arrays too, but seldom of objects.
StatusOr<Match> SniffJsonArray(ByteReader& bytes, const v1::Format& format) {
  HR_RETURN_IF_ERROR(StartText(bytes, format));
  HR_ASSIGN_OR_RETURN(const std::string_view start, bytes.Peek(256));
  std::string text(start.substr(0, 256));
  std::erase_if(text, [](char c) { return kJsonSpace.find(c) != std::string_view::npos; });
  return text.starts_with("[{") || start.starts_with("[\n") ? Match::kLikely : Match::kNone;
}

const bool kRegisteredJsonArray = RegisterFormat({
    .number = v1::Format::kJson,
    .unit = "item",
    .extensions = {".json"},
    .cutting = Cutting::kAfterScan,
    .check = [](const v1::Format& format) { return ItemParserOf(format).status(); },
    .sniff = SniffJsonArray,
    .open = OpenJsonArray,
    .layout =
        [](const v1::Format& format) {
          return absl::StrCat(format.json().has_array_key(), format.json().array_key());
        },
    .unpack = StartText,
});

}  // namespace
}  // namespace headrace
