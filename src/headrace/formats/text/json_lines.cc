// JSON Lines files. Each record is the value on one line.
#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "headrace/formats/registry.h"
#include "headrace/formats/text/encoding.h"
#include "headrace/formats/text/json.h"
#include "headrace/formats/text/line_reader.h"

namespace headrace {
namespace {

constexpr size_t kLookAheadBytes = 16;

class JsonLinesReader final : public RecordReader {
 public:
  JsonLinesReader(ByteReader& bytes, const v1::Format& format, LineEnds ends, JsonParser parser)
      : bytes_(bytes),
        lines_(bytes, format.limits().record_bytes(), ends),
        parser_(std::move(parser)) {}

  Status Seek(Cut from) {
    at_first_ = from.offset <= bytes_.offset();
    return lines_.Seek(from);
  }

  StatusOr<std::optional<Record>> Next() override {
    while (true) {
      HR_ASSIGN_OR_RETURN(const std::optional<Line> line, lines_.Next());
      if (!line) return std::nullopt;
      if (!line->blank()) return ToRecord(*line);
    }
  }

  // Only the first and the last line can show that the whole file is unsound.
  StatusOr<std::optional<Cut>> Skip() override {
    while (true) {
      HR_ASSIGN_OR_RETURN(const std::optional<Line> line, lines_.Next());
      if (!line) return std::nullopt;
      if (line->blank()) continue;
      if (at_first_ || !line->finished) HR_RETURN_IF_ERROR(ToRecord(*line).status());
      return line->start;
    }
  }

  void MoveTo(Cut start, uint64_t) override {
    at_first_ = false;
    damage_.reset();
    lines_.MoveTo(start);
  }

  void StopAtBadRecord() override { lines_.StopAtLongLine(); }
  Cut Tell() const override { return damage_.value_or(lines_.Tell()); }

 private:
  StatusOr<std::optional<Record>> ToRecord(const Line& line) {
    damage_ = line.start;
    ParsedJson parsed = Parse(line);
    if (std::exchange(at_first_, false)) HR_RETURN_IF_ERROR(CheckFirst(line, parsed.malformed));
    if (parsed.malformed && !line.finished) {
      return WithContext(parsed.value.status(), "the file seems truncated within this line");
    }
    damage_.reset();
    return Record{line.start, std::move(parsed.value)};
  }

  ParsedJson Parse(const Line& line) const {
    if (!line.text.ok()) return {line.text.status()};
    ParsedJson parsed = parser_.Parse(*line.text);
    if (parsed.malformed) {
      if (Status status = CheckUtf8(*line.text); !status.ok()) parsed.value = std::move(status);
    }
    return parsed;
  }

  // Refuses a file of plain JSON, some of whose lines might otherwise pass for records.
  Status CheckFirst(const Line& line, bool malformed) {
    const std::string_view text = Trim(line.text.value_or(""));
    const bool array = text.starts_with('[');
    if (!array && !(malformed && text.starts_with('{'))) return {};
    const bool only_opens = text.find_first_not_of("[{ ") == std::string_view::npos;
    const bool goes_on = array && text.ends_with(',');
    HR_ASSIGN_OR_RETURN(const std::string_view next, bytes_.Peek(kLookAheadBytes));
    const bool indented = next.starts_with(' ') || next.starts_with('\t');
    if (malformed && (only_opens || goes_on || indented)) {
      return DataError(
          "the file has JSON that is spread over several lines, but JSON Lines has one ",
          "value on each; ",
          array ? "read it with json()"
                : "read an array in it with json(key=), or convert it, as with `jq -c .`");
    }
    // It could also be a single record. The file's name decides.
    const bool alone =
        next.size() < kLookAheadBytes && std::ranges::all_of(next, absl::ascii_isspace);
    const std::string path = absl::AsciiStrToLower(bytes_.file().path);
    const bool declared = absl::StrContains(path, ".jsonl") || absl::StrContains(path, ".ndjson");
    if (malformed || !alone || (declared && line.finished)) return {};
    return DataError(
        "the whole file is one JSON array, but JSON Lines has one value on each line; ",
        "read it with json()");
  }

  ByteReader& bytes_;
  LineReader lines_;
  JsonParser parser_;
  bool at_first_ = false;
  std::optional<Cut> damage_;
};

StatusOr<JsonParser> ParserOf(const v1::Format& format) {
  return JsonParser::Make(format.jsonl(), static_cast<int>(format.limits().nesting()));
}

// Called at the start of the text, which it does not consume.
Status LearnFromStart(ByteReader& bytes, LineEnds ends, JsonParser& parser) {
  HR_ASSIGN_OR_RETURN(std::string_view text, bytes.Peek(kLookAheadBytes));
  if (text.substr(0, kLookAheadBytes).find('{') == std::string_view::npos) return {};
  HR_ASSIGN_OR_RETURN(text, bytes.Peek(JsonParser::kLearnedBytes));
  text = text.substr(0, JsonParser::kLearnedBytes);
  std::vector<std::string_view> records;
  // The last may be cut short, and then does not parse.
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = FindLineEnd(text, ends, start);
    const std::string_view line = Trim(WithoutReturns(text.substr(start, end - start)));
    if (!line.empty()) records.push_back(line);
  }
  parser.Learn(records);
  return {};
}

StatusOr<std::unique_ptr<RecordReader>> OpenJsonLines(ByteReader& bytes, const v1::Format& format,
                                                      Cut from) {
  HR_RETURN_IF_ERROR(StartText(bytes, format));
  HR_ASSIGN_OR_RETURN(const LineEnds ends, ChooseLineEnds(bytes, format.jsonl().line_ends()));
  HR_ASSIGN_OR_RETURN(JsonParser parser, ParserOf(format));
  HR_RETURN_IF_ERROR(LearnFromStart(bytes, ends, parser));
  auto reader = std::make_unique<JsonLinesReader>(bytes, format, ends, std::move(parser));
  HR_RETURN_IF_ERROR(reader->Seek(from));
  return reader;
}

Status CheckJsonLines(const v1::Format& format) { return ParserOf(format).status(); }

StatusOr<Match> SniffJsonLines(ByteReader& bytes, const v1::Format& format) {
  HR_ASSIGN_OR_RETURN(const std::optional<std::string> line, FirstLine(bytes, format));
  return line && Trim(*line).starts_with('{') ? Match::kLikely : Match::kNone;
}

const bool kRegisteredJsonLines = RegisterFormat({
    .number = v1::Format::kJsonl,
    .unit = "line",
    .extensions = {".jsonl", ".ndjson", ".json"},
    .cutting = Cutting::kAnywhere,
    .check = CheckJsonLines,
    .sniff = SniffJsonLines,
    .open = OpenJsonLines,
    .layout = [](const v1::Format& format) { return absl::StrCat(format.jsonl().line_ends()); },
    .record_ends = "\r\n",
    .unpack = StartText,
});

}  // namespace
}  // namespace headrace
