// TFRecord files. Each record is a blob of bytes, and a cut is where a record's length starts. A
// record that is too large, or whose data fails its checksum, is bad. A length that fails its own
// checksum ends the file.
#include <bit>
#include <utility>

#include "headrace/formats/registry.h"
#include "headrace/io/checksum.h"
#include "headrace/io/decompress.h"

namespace headrace {
namespace {

// A record is its length, the length's checksum, the data, and the data's checksum.
constexpr size_t kLengthBytes = 8;
constexpr size_t kChecksumBytes = 4;
constexpr size_t kHeaderBytes = kLengthBytes + kChecksumBytes;
constexpr uint64_t kLengthMax = uint64_t{1} << 56;  // Keeps offsets from overflowing.

template <typename Number>
Number Load(std::string_view bytes) {
  static_assert(std::endian::native == std::endian::little);
  Number number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

bool Matches(std::string_view data, std::string_view checksum) {
  return MaskedCrc().Add(data).value() == Load<uint32_t>(checksum);
}

bool StartsRecord(std::string_view bytes) {
  return bytes.size() >= kHeaderBytes &&
         Matches(bytes.substr(0, kLengthBytes), bytes.substr(kLengthBytes));
}

Status TruncatedWithin(uint64_t length) {
  return DataError("the file is truncated within a record of ", length, " bytes");
}

class TfRecordReader final : public RecordReader {
 public:
  TfRecordReader(ByteReader& bytes, uint64_t record_bytes_max, Cut from)
      : bytes_(bytes), record_bytes_max_(record_bytes_max), next_(from) {}

  StatusOr<std::optional<Record>> Next() override {
    HR_ASSIGN_OR_RETURN(const std::optional<uint64_t> length, ReadLength());
    if (!length) return std::nullopt;
    if (*length > record_bytes_max_) return Record{Pass(*length), TooLarge(*length)};

    HR_ASSIGN_OR_RETURN(Buffer data, bytes_.Take(*length));
    HR_ASSIGN_OR_RETURN(const std::string_view checksum, bytes_.Peek(kChecksumBytes));
    if (data.size() < *length || checksum.size() < kChecksumBytes) return TruncatedWithin(*length);
    const bool sound = Matches(data.view(), checksum);
    bytes_.Consume(kChecksumBytes);
    if (!sound) return Record{Pass(*length), DataError("its data does not match its checksum")};
    return Record{Pass(*length), Element(Blob{Blob::Kind::kBytes, std::move(data)})};
  }

  StatusOr<std::optional<Cut>> Skip() override {
    HR_ASSIGN_OR_RETURN(const std::optional<uint64_t> length, ReadLength());
    if (!length) return std::nullopt;
    const Cut start = Pass(*length);
    Status status = CatchUp();
    if (status.ok()) return start;
    next_ = start;
    if (!absl::IsDataLoss(status)) return status;
    return *length > record_bytes_max_ ? TooLarge(*length) : TruncatedWithin(*length);
  }

  void MoveTo(Cut start, uint64_t) override { next_ = start; }
  Cut Tell() const override { return next_; }

 private:
  // Leaves the file at the record's data.
  StatusOr<std::optional<uint64_t>> ReadLength() {
    HR_RETURN_IF_ERROR(CatchUp());
    HR_ASSIGN_OR_RETURN(const std::string_view header, bytes_.Peek(kHeaderBytes));
    if (header.empty()) return std::nullopt;
    if (!StartsRecord(header)) {
      if (next_.offset == 0) {
        return DataError("it is not a TFRecord file, or its start is damaged or truncated: it ",
                         "begins with ", Quoted(header.substr(0, kHeaderBytes)));
      }
      return DataError(header.size() < kHeaderBytes
                           ? "the file is truncated within a record's length"
                           : "its length does not match its checksum, so the rest is lost");
    }
    const auto length = Load<uint64_t>(header);
    if (length > kLengthMax) return TooLarge(length);
    bytes_.Consume(kHeaderBytes);
    return length;
  }

  // Moves past data that was not read. A seek does not always notice the file's end, so the last
  // byte is read.
  Status CatchUp() {
    if (bytes_.offset() == next_.offset) return {};
    HR_RETURN_IF_ERROR(bytes_.Seek(next_.offset - 1));
    HR_ASSIGN_OR_RETURN(const std::string_view last, bytes_.Peek());
    if (last.empty()) return DataError("the file is truncated before this record");
    bytes_.Consume(1);
    return {};
  }

  // Returns where the record starts.
  Cut Pass(uint64_t length) {
    const uint64_t end = next_.offset + kHeaderBytes + length + kChecksumBytes;
    return std::exchange(next_, {end, next_.record + 1});
  }

  Status TooLarge(uint64_t length) const {
    return DataError("it has ", length, " bytes, which is more than ", record_bytes_max_,
                     "; raise max_record_bytes= if that is right");
  }

  ByteReader& bytes_;
  uint64_t record_bytes_max_;
  Cut next_;
};

StatusOr<std::unique_ptr<RecordReader>> OpenTfRecord(ByteReader& bytes, const v1::Format& format,
                                                     Cut from) {
  // Some lengths look like the start of compressed data: 35,615 is gzip's.
  HR_ASSIGN_OR_RETURN(const std::string_view start, bytes.Peek(kHeaderBytes));
  if (!StartsRecord(start)) {
    HR_RETURN_IF_ERROR(Decompress(bytes, format.limits().decompressed_bytes()));
  }
  return std::make_unique<TfRecordReader>(bytes, format.limits().record_bytes(), from);
}

const bool kRegisteredTfRecord = RegisterFormat({
    .number = v1::Format::kTfrecord,
    .unit = "record",
    .extensions = {".tfrecord", ".tfrecords", ".tfrec", ".tfr", ".record", ".records"},
    .cutting = Cutting::kAfterScan,
    .check = nullptr,
    .sniff = SniffByReading,
    .open = OpenTfRecord,
});

}  // namespace
}  // namespace headrace
