// CSV files. Each record is a row, as a dict by column.
#include <algorithm>
#include <array>

#include "headrace/formats/registry.h"
#include "headrace/formats/text/csv_columns.h"
#include "headrace/formats/text/csv_layout.h"
#include "headrace/formats/text/encoding.h"
#include "headrace/formats/text/line_reader.h"

namespace headrace {
namespace {

constexpr const char* kQuotingHint = "if the file does not quote its cells, pass quoted=False";

Status CheckWidth(size_t columns) {
  if (columns <= csv::kColumnsMax) return {};
  return DataError("it has ", columns, " columns, and the limit is ", csv::kColumnsMax);
}

class CsvReader final : public RecordReader {
 public:
  CsvReader(ByteReader& bytes, const v1::Format& format, const csv::Layout& layout)
      : bytes_(bytes), format_(format), layout_(layout), place_(layout.start) {}

  Status Start(Cut from) {
    names_.assign(format_.csv().names().begin(), format_.csv().names().end());
    HR_RETURN_IF_ERROR(WithContext(CheckWidth(names_.size()), "names="));
    named_ = names_.size();
    if (names_.empty()) HR_RETURN_IF_ERROR(WithContext(ReadHeader(), "the header"));
    if (names_.empty()) return {};  // The file has no rows.
    HR_ASSIGN_OR_RETURN(columns_, csv::Columns::Choose(names_, format_.csv()));
    if (from.offset <= place_.offset) return {};
    place_ = from;
    return bytes_.Seek(from.offset);
  }

  StatusOr<std::optional<Record>> Next() override {
    HR_ASSIGN_OR_RETURN(const std::optional<Row> row, NextRow());
    if (!row) return std::nullopt;
    return ToRecord(*row);
  }

  StatusOr<std::optional<Cut>> Skip() override {
    HR_ASSIGN_OR_RETURN(const std::optional<Row> row, NextRow());
    if (!row) return std::nullopt;
    if (!row->finished) HR_RETURN_IF_ERROR(ToRecord(*row).status());  // It may be truncated.
    return row->start;
  }

  void CollectInto(ColumnBuilder* builder) override {
    builder_ = builder && columns_.Fit(*builder) ? builder : nullptr;
  }
  void MoveTo(Cut start, uint64_t) override { place_ = start; }
  Cut Tell() const override { return place_; }

 private:
  struct Row {
    Cut start;
    std::string_view text;  // It lasts until the next is read.
    bool finished;          // By a line end, and not by the file's.
  };

  StatusOr<std::optional<Record>> ToRecord(const Row& row) {
    const Status split = cells_.Split(row.text, layout_.dialect);
    if (!row.finished && cells_.size() < named_) {
      place_ = row.start;
      return WithContext(WrongWidth(row), "the file seems truncated within this row");
    }
    return Record{row.start, split.ok() ? Convert(row) : split};
  }

  Status ReadHeader() {
    while (names_.empty()) {
      HR_ASSIGN_OR_RETURN(const std::optional<Row> row, NextRow());
      if (!row) break;
      HR_RETURN_IF_ERROR(CheckUtf8(row->text));
      HR_RETURN_IF_ERROR(cells_.Split(row->text, layout_.dialect));
      named_ = cells_.used();
      const size_t columns = named_ > 0 && KeepsUnnamed() ? cells_.size() : named_;
      HR_RETURN_IF_ERROR(CheckWidth(columns));
      names_ = csv::NamesOf(cells_, columns);
      header_ = row->start;
      header_text_ = row->text;
      header_cells_ = cells_.size();
    }
    return {};
  }

  // Whether blank names at the header's end are columns, and not only trailing delimiters. With
  // fields=, those that it does not list are left out like any other.
  bool KeepsUnnamed() const { return layout_.uses_unnamed || !format_.csv().fields().empty(); }

  // The next that is not empty.
  StatusOr<std::optional<Row>> NextRow() {
    while (true) {
      HR_ASSIGN_OR_RETURN(const Row row, ReadRow());
      if (!csv::IsEmptyRow(row.text, layout_.dialect)) return row;
      if (!row.finished) return std::nullopt;
    }
  }

  StatusOr<Row> ReadRow() {
    const uint64_t bytes_max = format_.limits().record_bytes();
    csv::RowScanner scanner(layout_.dialect);
    std::string_view text;
    bool finished = false;
    while (!finished) {
      HR_ASSIGN_OR_RETURN(text, bytes_.Peek(scanner.size() + 1));
      if (text.size() == scanner.size()) break;
      finished = scanner.Scan(text);
      // It cannot be skipped: a stray quotation mark may have joined any number of rows.
      if (scanner.size() > bytes_max) {
        return TooLong("the row, which may have a quotation mark left open,", bytes_max);
      }
    }
    if (scanner.in_quotes()) {
      return DataError(
          "a quotation mark is still open where the file ends, so it seems truncated; ",
          kQuotingHint);
    }
    size_t end = scanner.size() + (finished ? 1 : 0);
    if (finished && text[scanner.size()] == '\r') {
      HR_ASSIGN_OR_RETURN(text, bytes_.Peek(end + 1));
      if (text.substr(end).starts_with('\n')) ++end;
    }
    const Row row{place_, WithoutReturns(text.substr(0, scanner.size())), finished};
    const uint64_t lines = scanner.CountLines(text);
    if (lines > 1) HR_RETURN_IF_ERROR(CheckNotJoined(row.text));
    bytes_.Consume(end);
    if (end > 0) place_ = {bytes_.offset(), place_.record + lines};
    return row;
  }

  // Two stray quotation marks make one row of all that lies between them.
  Status CheckNotJoined(std::string_view row) const {
    const csv::Dialect& dialect = layout_.dialect;
    if (!layout_.doubts_quotes || named_ == 0 || !SpansLines(row)) return {};
    // In a single column any line fits, so only a TSV file is in doubt.
    if (named_ == 1 && dialect.delimiter != '\t') return {};
    const auto fits = [&](size_t cells) {
      return cells >= named_ && csv::FitsUnquoted(row, dialect, cells);
    };
    if (!std::ranges::any_of(std::array{named_, header_cells_, layout_.usual_cells}, fits)) {
      return {};
    }
    if (dialect.delimiter != '\t' && csv::HasOneNumberedLine(row, dialect)) return {};
    // Stray marks are not doubled.
    if (csv::Cells cells; cells.Split(row, dialect).ok() && cells.has_escapes()) return {};
    return DataError("quotation marks join several lines that each look like a whole row: ",
                     Quoted(row), "; ", kQuotingHint, ", and if it does, quoted=True");
  }

  bool SpansLines(std::string_view row) const {
    return FindLineEnd(row, layout_.dialect.line_ends) < row.size();
  }

  StatusOr<Element> Convert(const Row& row) const {
    HR_RETURN_IF_ERROR(CheckUtf8(row.text));
    if (RepeatsHeader(row.text)) {
      return DataError(header_ ? "the row repeats the header, as when files have been joined"
                               : "the row is a header; leave names= out, or pass skip_rows=");
    }
    if (!HasRightWidth()) return WrongWidth(row);
    if (!builder_) return columns_.Convert(cells_);
    HR_RETURN_IF_ERROR(columns_.Append(cells_, *builder_));
    return Element();
  }

  // Trailing delimiters are accepted if the header or most rows have them too. In one row alone,
  // they may mean that a stray delimiter has shifted its cells.
  bool HasRightWidth() const {
    const size_t count = cells_.size();
    if (count <= named_) return count == named_;
    return cells_.used() <= names_.size() &&
           (count == header_cells_ || count == layout_.usual_cells);
  }

  bool RepeatsHeader(std::string_view text) const {
    if (text.starts_with(kUtf8Mark)) text.remove_prefix(kUtf8Mark.size());
    if (named_ < 2) return false;
    if (header_ && text == header_text_) return true;
    if (cells_.size() < named_) return false;
    for (size_t i = 0; i < named_; ++i) {
      if (cells_[i] != names_[i]) return false;
    }
    return true;
  }

  Status WrongWidth(const Row& row) const {
    const size_t count = cells_.size();
    if (count == header_cells_) {
      return DataError("the row has a value in column ", cells_.used(), ", which has no name and ",
                       "is empty in the first rows; choose the columns with fields=, where it is ",
                       "'column_", cells_.used(), "'");
    }
    std::string message = absl::StrCat(
        "the row has ", count, count == 1 ? " cell, but " : " cells, but ",
        header_ ? absl::StrCat("the header on line ", header_->record + 1) : "names=", " has ",
        header_ ? header_cells_ : named_, ": ", Quoted(row.text));
    if (SpansLines(row.text)) {
      absl::StrAppend(&message, "; it spans several lines; ", kQuotingHint);
    } else if (row.text.find('\r') != std::string_view::npos) {
      message += "; if a CR also ends a row in this file, pass line_ends='any'";
    } else if (named_ == 1 && layout_.dialect.delimiter != '\t') {
      message +=
          "; if the file has one column, pass delimiter='\\t' to keep its cells whole; if "
          "the table starts further down, pass skip_rows=";
    } else if (layout_.usual_cells != named_ || count == 1) {
      message += "; if the table starts further down or has another delimiter than " +
                 Quoted({&layout_.dialect.delimiter, 1}) + ", pass skip_rows= or delimiter=";
    }
    return DataError(message);
  }

  ByteReader& bytes_;
  const v1::Format& format_;
  csv::Layout layout_;
  Cut place_;
  std::optional<Cut> header_;
  std::string header_text_;
  size_t header_cells_ = 0;
  std::vector<std::string> names_;
  size_t named_ = 0;  // The columns up to the last that has a name of its own.
  csv::Columns columns_;
  csv::Cells cells_;
  ColumnBuilder* builder_ = nullptr;
};

StatusOr<std::unique_ptr<RecordReader>> OpenCsv(ByteReader& bytes, const v1::Format& format,
                                                Cut from) {
  HR_RETURN_IF_ERROR(StartText(bytes, format));
  HR_ASSIGN_OR_RETURN(const csv::Layout layout, csv::FindLayout(bytes, format));
  auto reader = std::make_unique<CsvReader>(bytes, format, layout);
  HR_RETURN_IF_ERROR(reader->Start(from));
  return reader;
}

Status CheckCsv(const v1::Format& format) {
  const v1::Format::Csv& options = format.csv();
  HR_RETURN_IF_ERROR(CheckDistinct("fields", options.fields()));
  HR_RETURN_IF_ERROR(CheckDistinct("names", options.names()));
  if (const std::string& text = options.delimiter();
      options.has_delimiter() && (text.size() != 1 || text.find_first_of("\"\r\n") == 0)) {
    return InvalidArgument("delimiter must be one ASCII character, and no quotation mark or line ",
                           "end, not ", Quoted(text));
  }
  if (const std::string& mark = options.decimal();
      options.has_decimal() && mark != "." && mark != ",") {
    return InvalidArgument("decimal must be one of '.', ',', not ", Quoted(mark));
  }
  for (const v1::Format::Csv::Column& column : options.columns()) {
    if (!column.has_fill()) continue;
    const Status status = csv::CellParser(column, options).Parse("").status();
    if (!status.ok())
      return InvalidArgument("fill[", Quoted(column.name()), "]: ", Message(status));
  }
  return {};
}

std::string CsvLayout(const v1::Format& format) {
  v1::Format::Csv options = format.csv();
  options.clear_fields();
  options.clear_columns();
  options.clear_decimal();
  options.clear_missing();
  return options.SerializeAsString();
}

const bool kRegisteredCsv = RegisterFormat({
    .number = v1::Format::kCsv,
    .unit = "line",
    .extensions = {".csv", ".tsv"},
    .cutting = Cutting::kAfterScan,
    .check = CheckCsv,
    .sniff = nullptr,  // A table cannot be told from other text.
    .open = OpenCsv,
    .layout = CsvLayout,
    .record_ends = "\r\n",
    .unpack = StartText,
    .has_columns = true,
});

}  // namespace
}  // namespace headrace
