#include "headrace/compat/tf_data/importer/plain_records.h"

#include <utility>

namespace headrace::compat::importer {
namespace {

class PlainReader : public RecordReader {
 public:
  PlainReader(ByteReader& bytes, Cut from) : bytes_(bytes), next_(from) {}
  Cut Tell() const final { return next_; }

 protected:
  ByteReader& bytes() const { return bytes_; }

  Record Give(Buffer data, size_t consumed) {
    bytes_.Consume(consumed);
    return {std::exchange(next_, {bytes_.offset(), next_.record + 1}),
            Element(Blob{.data = std::move(data)})};
  }

 private:
  ByteReader& bytes_;
  Cut next_;
};

class LineReader final : public PlainReader {
 public:
  using PlainReader::PlainReader;

  StatusOr<std::optional<Record>> Next() override {
    std::string_view text;
    size_t end = std::string_view::npos;
    for (size_t searched = 0; end == std::string_view::npos; searched = text.size()) {
      if (searched > kRecordBytesMax) return DataError("it has over ", kRecordBytesMax, " bytes");
      HR_ASSIGN_OR_RETURN(text, bytes().Peek(searched + 1));
      if (text.size() == searched) break;
      end = text.find('\n', searched);
    }
    std::string line(text.substr(0, end));
    std::erase(line, '\r');
    const bool is_last = end == std::string_view::npos;
    if (is_last && line.empty()) return std::nullopt;
    return Give(Buffer::Adopt(std::move(line)), is_last ? text.size() : end + 1);
  }
};

class FixedReader final : public PlainReader {
 public:
  FixedReader(ByteReader& bytes, Cut from, uint64_t record_bytes, uint64_t footer_bytes)
      : PlainReader(bytes, from), record_bytes_(record_bytes), footer_bytes_(footer_bytes) {}

  StatusOr<std::optional<Record>> Next() override {
    HR_ASSIGN_OR_RETURN(const std::string_view rest, bytes().Peek(record_bytes_ + footer_bytes_));
    if (rest.size() == footer_bytes_) return std::nullopt;
    if (rest.size() < record_bytes_ + footer_bytes_) {
      return InvalidArgument("the file does not hold a whole number of records of ", record_bytes_,
                             " bytes between its header and its footer");
    }
    return Give(Buffer::CopyOf(rest.substr(0, record_bytes_)), record_bytes_);
  }

 private:
  uint64_t record_bytes_;
  uint64_t footer_bytes_;
};

}  // namespace

std::unique_ptr<RecordReader> ReadLines(ByteReader& bytes, Cut from) {
  return std::make_unique<LineReader>(bytes, from);
}

std::unique_ptr<RecordReader> ReadFixed(ByteReader& bytes, Cut from, uint64_t record_bytes,
                                        uint64_t footer_bytes) {
  return std::make_unique<FixedReader>(bytes, from, record_bytes, footer_bytes);
}

}  // namespace headrace::compat::importer
