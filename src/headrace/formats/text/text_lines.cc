// Text files. Each record is a line without its end.
#include "headrace/formats/registry.h"
#include "headrace/formats/text/encoding.h"
#include "headrace/formats/text/line_reader.h"

namespace headrace {
namespace {

StatusOr<Element> TextOf(const Line& line) {
  HR_RETURN_IF_ERROR(line.text.status());
  HR_RETURN_IF_ERROR(CheckUtf8(*line.text));
  return Element(Blob{Blob::Kind::kText, Buffer::CopyOf(*line.text)});
}

class TextLinesReader final : public RecordReader {
 public:
  TextLinesReader(const LineReader& lines, bool keep_blank)
      : lines_(lines), keep_blank_(keep_blank) {}

  StatusOr<std::optional<Record>> Next() override {
    while (true) {
      HR_ASSIGN_OR_RETURN(const std::optional<Line> line, lines_.Next());
      if (!line) return std::nullopt;
      if (keep_blank_ || !line->blank()) return Record{line->start, TextOf(*line)};
    }
  }
  StatusOr<std::optional<Cut>> Skip() override {
    while (true) {
      HR_ASSIGN_OR_RETURN(const std::optional<Line> line, lines_.Next());
      if (!line) return std::nullopt;
      if (keep_blank_ || !line->blank()) return line->start;
    }
  }
  void MoveTo(Cut start, uint64_t) override { lines_.MoveTo(start); }
  void StopAtBadRecord() override { lines_.StopAtLongLine(); }
  Cut Tell() const override { return lines_.Tell(); }

 private:
  LineReader lines_;
  bool keep_blank_;
};

StatusOr<std::unique_ptr<RecordReader>> OpenTextLines(ByteReader& bytes, const v1::Format& format,
                                                      Cut from) {
  HR_RETURN_IF_ERROR(StartText(bytes, format));
  HR_ASSIGN_OR_RETURN(const LineEnds ends, ChooseLineEnds(bytes, format.text_lines().line_ends()));
  LineReader lines(bytes, format.limits().record_bytes(), ends);
  HR_RETURN_IF_ERROR(lines.Seek(from));
  return std::make_unique<TextLinesReader>(lines, format.text_lines().keep_blank());
}

StatusOr<Match> SniffTextLines(ByteReader& bytes, const v1::Format& format) {
  HR_ASSIGN_OR_RETURN(const std::optional<std::string> line, FirstLine(bytes, format));
  return line ? Match::kPossible : Match::kNone;
}

const bool kRegisteredTextLines = RegisterFormat({
    .number = v1::Format::kTextLines,
    .unit = "line",
    .extensions = {".txt", ".text"},
    .cutting = Cutting::kAnywhere,
    .check = nullptr,
    .sniff = SniffTextLines,
    .open = OpenTextLines,
    .layout = [](const v1::Format& format) { return format.text_lines().SerializeAsString(); },
    .record_ends = "\r\n",
    .unpack = StartText,
});

}  // namespace
}  // namespace headrace
