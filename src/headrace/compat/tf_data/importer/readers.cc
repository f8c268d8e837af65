// The sources that read files.
#include <algorithm>
#include <utility>

#include "headrace/compat/tf_data/importer/builders.h"
#include "headrace/formats/record_file.h"
#include "headrace/io/decompress.h"

namespace headrace::compat::importer {
namespace {

constexpr uint64_t kRecordBytesMax = uint64_t{1} << 30;
constexpr uint64_t kDecompressedBytesMax = uint64_t{1} << 40;

using ReaderOr = StatusOr<std::unique_ptr<RecordReader>>;

// The base of the two formats that only TensorFlow has. `bytes` is at `from`.
class PlainReader : public RecordReader {
 public:
  PlainReader(ByteReader& bytes, Cut from) : bytes_(bytes), next_(from) {}
  void MoveTo(Cut start, uint64_t) final { next_ = start; }
  Cut Tell() const final { return next_; }

 protected:
  ByteReader& bytes() const { return bytes_; }

  Record MakeRecord(Buffer data, size_t consumed) {
    bytes_.Consume(consumed);
    return {std::exchange(next_, {bytes_.offset(), next_.record + 1}),
            Element(Blob{.data = std::move(data)})};
  }

 private:
  ByteReader& bytes_;
  Cut next_;
};

// Lines end at LF, and lose every CR. Unlike text_lines(), TensorFlow looks for no encoding.
class RawLineReader final : public PlainReader {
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
    return MakeRecord(Buffer::Adopt(std::move(line)), is_last ? text.size() : end + 1);
  }
};

// The file's last `footer_bytes` are not a record.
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
    return MakeRecord(Buffer::CopyOf(rest.substr(0, record_bytes_)), record_bytes_);
  }

 private:
  uint64_t record_bytes_;
  uint64_t footer_bytes_;
};

// Reads a part's files one after another.
class FileCursor final : public Cursor {
 public:
  FileCursor(std::span<const std::string> names, const RecordFormat& format, const Scope& scope,
             uint64_t pass)
      : names_(names),
        format_(format),
        scope_(scope),
        indices_(scope, names.size(), pass),
        key_(MixKey(scope.stage, pass)) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    // A file stays open between calls, but each call has a stop token of its own.
    const std::stop_callback link(context.stop, [this] { stop_.request_stop(); });
    const size_t goal = out.size() + count;
    while (out.size() < goal && turn_ < indices_.size()) {
      HR_RETURN_IF_ERROR(scope_.part->Poll(context, 0));
      const Cut start = next_;
      StatusOr<std::optional<Record>> record = NextRecord();
      if (record.ok() && !*record) {
        NextFile();
        continue;
      }
      Sample sample{.key = MixKey(key_, indices_[turn_], start.record),
                    .origin = {split_, start.record, start.offset}};
      sample.fault = record.ok() ? (*record)->value.status() : record.status();
      if (sample.fault.ok()) {
        std::vector<std::string> strings;
        strings.emplace_back((*record)->value->As<Blob>()->data.view());
        const Tensor text(DType::kBytes, {}, std::move(strings));
        sample.value = TupleOf({&text, 1});
      } else if (!scope_.keeps_faults || context.stop.stop_requested()) {
        return sample.fault;
      }
      if (!record.ok()) NextFile();  // The rest of this one is lost.
      out.push_back(std::move(sample));
    }
    return {};
  }

  void Save(Position& position) const override {
    position.insert(position.end(), {turn_, next_.offset, next_.record});
  }

  Status Restore(PositionReader& position, const Context& /*context*/) override {
    turn_ = position.Next();
    next_ = {position.Next(), position.Next()};
    return {};
  }

 private:
  StatusOr<std::optional<Record>> NextRecord() {
    if (!file_) {
      Runtime& runtime = scope_.part->runtime;
      const std::string& name = names_[indices_[turn_]];
      const StatusOr<std::string> path = runtime.device().files.Resolve(name);
      if (!path.ok()) return WithContext(path.status(), format_.name + ": " + name);
      split_ = runtime.RegisterFile(name);
      File file({*path}, nullptr, stop_.get_token());
      HR_ASSIGN_OR_RETURN(file_, RecordFile::Open(format_, std::move(file), {.from = next_}));
    }
    StatusOr<std::optional<Record>> record = file_->Next();
    next_ = file_->Tell();
    return record;
  }

  void NextFile() {
    file_ = nullptr;
    next_ = {};
    ++turn_;
  }

  std::span<const std::string> names_;
  const RecordFormat& format_;
  const Scope& scope_;
  ShardIndices indices_;
  uint64_t key_;
  std::stop_source stop_;
  uint64_t turn_ = 0;  // How many of the part's files are finished.
  Cut next_;
  uint64_t split_ = 0;
  std::unique_ptr<RecordFile> file_;  // Null until it is read.
};

BuiltDataset FilesOf(const Dataset& dataset, const Scope& scope, RecordFormat::Opener open) {
  RecordFormat format{dataset.node().op, std::move(open)};
  return {[&dataset, scope, format = std::move(format)](uint32_t, uint64_t pass) {
    return std::make_unique<FileCursor>(dataset.args[0].strings(), format, scope, pass);
  }};
}

StatusOr<bool> IsCompressed(const std::string& type) {
  if (type.empty() || type == "GZIP" || type == "ZLIB") return !type.empty();
  return Error(StatusCode::kUnimplemented, "the compression type ", Quoted(type),
               " is not supported; use GZIP, ZLIB or none");
}

Status MoveTo(ByteReader& bytes, bool is_compressed, uint64_t offset) {
  if (is_compressed) HR_RETURN_IF_ERROR(Decompress(bytes, kDecompressedBytesMax));
  return bytes.Seek(offset);
}

const v1::Format& TfRecordFormat() {
  static const v1::Format* const format = [] {
    auto* made = new v1::Format;
    made->mutable_tfrecord();
    made->mutable_limits()->set_record_bytes(kRecordBytesMax);
    made->mutable_limits()->set_decompressed_bytes(kDecompressedBytesMax);
    return made;
  }();
  return *format;
}

}  // namespace

StatusOr<BuiltDataset> BuildTfRecords(const Dataset& dataset, Inputs& /*inputs*/,
                                      const Scope& scope) {
  HR_RETURN_IF_ERROR(IsCompressed(dataset.String(1)).status());  // The content tells which it is.
  HR_ASSIGN_OR_RETURN(RecordFormat format, RecordFormat::Of(TfRecordFormat()));
  return FilesOf(dataset, scope, std::move(format.open));
}

StatusOr<BuiltDataset> BuildTextLines(const Dataset& dataset, Inputs& /*inputs*/,
                                      const Scope& scope) {
  HR_ASSIGN_OR_RETURN(const bool is_compressed, IsCompressed(dataset.String(1)));
  return FilesOf(dataset, scope, [is_compressed](ByteReader& bytes, Cut from) -> ReaderOr {
    HR_RETURN_IF_ERROR(MoveTo(bytes, is_compressed, from.offset));
    return std::make_unique<RawLineReader>(bytes, from);
  });
}

StatusOr<BuiltDataset> BuildFixedRecords(const Dataset& dataset, Inputs& /*inputs*/,
                                         const Scope& scope) {
  const uint64_t header = dataset.Int(1);
  const uint64_t record = dataset.Int(2);
  const uint64_t footer = dataset.Int(3);
  if (record == 0 || std::max({header, record, footer}) > kRecordBytesMax) {
    return InvalidArgument("a record must have from 1 to ", kRecordBytesMax,
                           " bytes, and a header or a footer no more");
  }
  HR_ASSIGN_OR_RETURN(const bool is_compressed, IsCompressed(dataset.String(4)));
  return FilesOf(dataset, scope, [=](ByteReader& bytes, Cut from) -> ReaderOr {
    from.offset = std::max(from.offset, header);
    HR_RETURN_IF_ERROR(MoveTo(bytes, is_compressed, from.offset));
    return std::make_unique<FixedReader>(bytes, from, record, footer);
  });
}

}  // namespace headrace::compat::importer
