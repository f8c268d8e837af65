#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "headrace/formats/registry.h"
#include "headrace/io/file_testing.h"

namespace headrace {
namespace {

using Strings = std::vector<std::string>;
using testing::ElementsAre;
using testing::HasSubstr;

enum class Kind { kLines, kJson, kCsv };
constexpr std::array kKinds = {Kind::kLines, Kind::kJson, Kind::kCsv};

std::string Show(const Element& element) {
  if (const auto* blob = element.As<Blob>()) return std::string(blob->data.view());
  if (const auto* number = element.As<int64_t>()) return std::to_string(*number);
  const auto* nest = element.As<Nest>();
  if (!nest) return element.Describe();
  std::string text;
  for (const Element& item : nest->items) text += "<" + Show(item) + ">";
  return text;
}

std::string Show(Cut cut) { return absl::StrCat(cut.record, "@", cut.offset); }

struct Outcome {
  Strings values;
  Strings starts;
  std::vector<Cut> tells;  // Before each record, and after the last.
  Status status;
};

struct Request {
  Cut from;
  uint64_t end = kFileEnd;
  uint64_t record_bytes = 1 << 20;
  bool skip = false;
  bool stops = false;  // At the first bad record.
  v1::Format::LineEnds line_ends = v1::Format::ANY;
};

Status ReadInto(Outcome& outcome, Kind kind, const MemoryFile& file, const Request& request) {
  v1::Format format;
  format.mutable_limits()->set_record_bytes(request.record_bytes);
  format.mutable_limits()->set_decompressed_bytes(1 << 20);
  format.mutable_limits()->set_nesting(kNestingMax);
  if (kind == Kind::kLines) format.mutable_text_lines()->set_line_ends(request.line_ends);
  if (kind == Kind::kJson) format.mutable_jsonl()->set_line_ends(request.line_ends);
  if (kind == Kind::kCsv) format.mutable_csv()->set_line_ends(request.line_ends);
  ByteReader bytes(file.Open({"data.jsonl", file.size()}), request.end);
  HR_ASSIGN_OR_RETURN(const FormatKind* registered, FindFormat(format));
  HR_ASSIGN_OR_RETURN(const auto reader, registered->open(bytes, format, request.from));
  if (request.stops) reader->StopAtBadRecord();
  while (true) {
    outcome.tells.push_back(reader->Tell());
    if (request.skip) {
      HR_ASSIGN_OR_RETURN(const std::optional<Cut> start, reader->Skip());
      if (!start) return {};
      outcome.starts.push_back(Show(*start));
      continue;
    }
    HR_ASSIGN_OR_RETURN(const std::optional<Record> record, reader->Next());
    if (!record || record->start.offset >= request.end) return {};
    if (request.stops) HR_RETURN_IF_ERROR(record->value.status());
    outcome.starts.push_back(Show(record->start));
    outcome.values.push_back(record->value.ok() ? Show(*record->value)
                                                : Message(record->value.status()));
  }
}

Outcome Read(Kind kind, const MemoryFile& file, const Request& request = {}) {
  Outcome outcome;
  outcome.status = ReadInto(outcome, kind, file, request);
  return outcome;
}

struct Document {
  std::string text;
  Strings values;
};

// With every kind of line end, blank lines, and at times a mark or no last line end.
Document RandomDocument(Kind kind, std::mt19937& random) {
  const auto pick = [&](const Strings& choices) { return choices[random() % choices.size()]; };
  Document document{.text = pick({"", "\xEF\xBB\xBF"})};
  if (kind == Kind::kCsv) document.text += pick({"", "sep=;\n", "A title\n\n"}) + "id;note\n";
  const size_t count = 2 + random() % 12;
  for (size_t i = 0; i < count; ++i) {
    const std::string id = std::to_string(i);
    const std::string word = pick({"", "é", "two words", std::string(40, 'x')});
    if (kind == Kind::kLines) {
      document.text += document.values.emplace_back(id + word);
    } else if (kind == Kind::kJson) {
      absl::StrAppend(&document.text, R"({"id": )", id, R"(, "note": ")", word, "\"}");
      document.values.push_back(absl::StrCat("<", id, "><", word, ">"));
    } else {
      const std::string inner = pick({"", "\n", "\r\n", "\r", ";", "\n\n7;"});
      const bool quoted = random() % 2 == 0;
      absl::StrAppend(&document.text, id, ";",
                      quoted ? absl::StrCat("\"", inner, "\"\"", word, "\"") : "5\" " + word);
      document.values.push_back(
          absl::StrCat("<", id, "><", quoted ? inner + "\"" : "5\" ", word, ">"));
    }
    if (i + 1 < count || random() % 2 == 0) {
      document.text += pick({"\n", "\r\n", "\r", "\n\n", "\r\r\n", "\n \r\n"});
    }
  }
  return document;
}

Strings From(const Strings& all, size_t first) { return {all.begin() + first, all.end()}; }

TEST(TextFormats, AnyCuttingGivesEachLineOnce) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const Kind kind = seed % 2 == 0 ? Kind::kLines : Kind::kJson;
    const Document document = RandomDocument(kind, random);
    const MemoryFile file(document.text, 1 + random() % 50);
    for (const uint64_t step : {1U, 2U, 7U, 61U}) {
      Strings values;
      for (uint64_t from = 0; from < file.size(); from += step) {
        const Outcome part = Read(kind, file, {.from = {from}, .end = from + step});
        ASSERT_EQ(part.status, Status());
        values.insert(values.end(), part.values.begin(), part.values.end());
      }
      ASSERT_EQ(values, document.values) << "seed " << seed << ", step " << step;
    }
  }
}

TEST(TextFormats, ResumesFromEveryPlaceAndSkipsAlike) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Kind kind = kKinds[seed % 3];
    const Document document = RandomDocument(kind, random);
    const Outcome whole = Read(kind, {document.text, 1 << 20});
    ASSERT_EQ(whole.status, Status());
    ASSERT_EQ(whole.values, document.values);
    const MemoryFile file(document.text, 1 + random() % 20);
    ASSERT_EQ(Read(kind, file, {.skip = true}).starts, whole.starts);
    for (size_t i = 0; i < whole.tells.size(); ++i) {
      const Outcome rest = Read(kind, file, {.from = whole.tells[i]});
      ASSERT_EQ(rest.values, From(whole.values, i));
      ASSERT_EQ(rest.starts, From(whole.starts, i));
    }
  }
}

TEST(TextFormats, RowsThatSpanChunksReadAlike) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    // What follows the sample that the layout is found from is not read ahead.
    std::string text = "id;note\n";
    while (text.size() < 5000) text += "1;a cell that takes some room in the sample\n";
    for (int i = 0; i < 5; ++i) text += RandomDocument(Kind::kCsv, random).text + "\r\n";
    const Outcome whole = Read(Kind::kCsv, {text, 1 << 20});
    const Outcome chunked = Read(Kind::kCsv, {text, 1 + seed % 5});
    ASSERT_EQ(chunked.status, Status()) << "seed " << seed;
    ASSERT_EQ(chunked.values, whole.values) << "seed " << seed;
    ASSERT_EQ(chunked.starts, whole.starts) << "seed " << seed;
  }
}

TEST(TextFormats, MutatedFilesReadAlikeInAnyChunks) {
  using namespace std::string_view_literals;
  constexpr std::string_view kBytes = "\"\"\n\r,;\t| \\[]{}-1eN\0\xFF\xFE"sv;
  for (unsigned seed = 0; seed < 4000; ++seed) {
    std::mt19937 random(seed);
    const Kind kind = kKinds[seed % 3];
    std::string text = RandomDocument(kind, random).text;
    for (size_t left = 1 + random() % 8; left > 0; --left) {
      text.replace(random() % (text.size() + 1), random() % 4, 1, kBytes[random() % kBytes.size()]);
    }
    if (seed % 5 == 0) text.resize(random() % text.size());
    if (seed % 50 == 0) text.insert(0, "\xFF\xFE");
    const Request request{.record_bytes = seed % 4 == 0 ? 45U : 1000U,
                          .line_ends = static_cast<v1::Format::LineEnds>(seed / 3 % 3)};
    const Outcome whole = Read(kind, {text, 1 << 20}, request);
    const Outcome chunked = Read(kind, {text, 1 + random() % 9}, request);
    ASSERT_TRUE(whole.status.ok() || whole.status.code() == StatusCode::kDataLoss) << whole.status;
    ASSERT_EQ(chunked.status, whole.status) << "seed " << seed;
    ASSERT_EQ(chunked.values, whole.values) << "seed " << seed;
    ASSERT_EQ(chunked.starts, whole.starts) << "seed " << seed;
  }
}

TEST(TextFormats, AStrayReturnStaysInItsLineWhereverAReaderBegins) {
  const MemoryFile file("one\ntwo\rtoo\r\nthree\r\r\n\rfour\nfive\r", 3);
  for (uint64_t step = 1; step < file.size(); ++step) {
    Strings values;
    for (uint64_t from = 0; from < file.size(); from += step) {
      const Request request{.from = {from}, .end = from + step, .line_ends = v1::Format::AUTO};
      std::ranges::copy(Read(Kind::kLines, file, request).values, std::back_inserter(values));
    }
    EXPECT_THAT(values, ElementsAre("one", "two\rtoo", "three", "\rfour", "five")) << step;
  }
}

TEST(TextFormats, APlaceThatWasSavedAfterAStrayReturnLosesNothing) {
  const Request request{.from = {8, 2}, .line_ends = v1::Format::AUTO};
  EXPECT_THAT(Read(Kind::kLines, {"one\ntwo\rtoo\nthree\n", 3}, request).values,
              ElementsAre("too", "three"));
}

TEST(TextFormats, SkippingAndResumingRefuseJoinedRowsToo) {
  const MemoryFile file("a\tb\n1\t2\n\"x\t3\ny\t4\nz\"\t5\n6\t7\n", 5);
  for (const Request& request : {Request{}, Request{.skip = true}, Request{.from = {8, 2}}}) {
    EXPECT_THAT(Message(Read(Kind::kCsv, file, request).status), HasSubstr("quoted=False"));
  }
}

TEST(TextFormats, CountsLinesAsAnEditorDoes) {
  const Outcome outcome = Read(Kind::kCsv, {"My title\r\n\r\na,b\n1,\"x\r\ny\rz\"\n,\n2,w", 3});
  EXPECT_THAT(outcome.starts, ElementsAre("3@16", "7@29"));
}

TEST(TextFormats, PassesOverALineAboveTheLimit) {
  const std::string text = "12345\n" + std::string(100'000, 'x') + "\r\n123456\nlast";
  const auto refusal = HasSubstr("max_record_bytes=");
  EXPECT_THAT(Read(Kind::kLines, {text, 100}, {.record_bytes = 5}).values,
              ElementsAre("12345", refusal, refusal, "last"));
}

TEST(TextFormats, RefusesALineAboveTheLimitWithoutReadingOn) {
  const std::string text = "1\n\n" + std::string(1'000'000, '7') + "\n3\n";
  for (const Kind kind : {Kind::kLines, Kind::kJson}) {
    const MemoryFile file(text, 1000);
    const Outcome outcome = Read(kind, file, {.record_bytes = 10'000, .stops = true});
    EXPECT_THAT(outcome.values, ElementsAre("1"));
    EXPECT_THAT(Message(outcome.status), HasSubstr("max_record_bytes="));
    EXPECT_LT(file.bytes_read(), 20'000);
    // It is the next split's line.
    EXPECT_EQ(Read(kind, file, {.end = 3, .record_bytes = 10'000, .stops = true}).status, Status());
  }
}

TEST(TextFormats, CountsButDoesNotKeepCellsPastTheLimit) {
  const std::string commas(1 << 20, ',');
  const Request request{.record_bytes = 1 << 21};
  EXPECT_THAT(Read(Kind::kCsv, {"a,b\n1,2\n" + commas + "x\n3,4\n", 1 << 16}, request).values,
              ElementsAre("<1><2>", HasSubstr("has 1048577 cells"), "<3><4>"));
  EXPECT_THAT(Message(Read(Kind::kCsv, {"a,b" + commas + "x\n", 1 << 16}, request).status),
              HasSubstr("1048578 columns, and the limit is 1048576"));
}

TEST(TextFormats, StopsAtAnOpenQuoteOnceItPassesTheLimit) {
  std::string text = "a,b\n1,\"open\n";
  while (text.size() < 1'000'000) text += "2,3\n";
  const MemoryFile file(text, 1000);
  EXPECT_THAT(Message(Read(Kind::kCsv, file, {.record_bytes = 10'000}).status),
              HasSubstr("quotation mark left open"));
  EXPECT_LT(file.bytes_read(), 20'000);
}

TEST(TextFormats, ASplitReadsLittleOfTheStart) {
  std::string text;
  while (text.size() < 1'000'000) text += "[ [],[] ]\n";
  for (const Kind kind : kKinds) {
    const MemoryFile file(text, 1000);
    EXPECT_EQ(Read(kind, file, {.from = {999'900}, .line_ends = v1::Format::AUTO}).values.size(),
              10);
    EXPECT_LT(file.bytes_read(), 20'000);
  }
}

}  // namespace
}  // namespace headrace
