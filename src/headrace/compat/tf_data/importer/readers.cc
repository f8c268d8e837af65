// The sources that read files.
#include <algorithm>

#include "headrace/compat/tf_data/importer/builders.h"
#include "headrace/compat/tf_data/importer/elements.h"
#include "headrace/compat/tf_data/importer/hand.h"
#include "headrace/compat/tf_data/importer/plain_records.h"
#include "headrace/formats/registry.h"
#include "headrace/io/decompress.h"

namespace headrace::compat::importer {
namespace {

constexpr uint64_t kDecompressedBytesMax = uint64_t{1} << 40;

using ReaderOr = StatusOr<std::unique_ptr<RecordReader>>;
// `bytes` is at the file's start.
using OpenReader = std::function<ReaderOr(ByteReader& bytes, Cut from)>;

class FileCursor final : public Cursor {
 public:
  FileCursor(const Dataset& dataset, const OpenReader& open, const Scope& scope, uint64_t pass)
      : dataset_(dataset),
        open_(open),
        scope_(scope),
        hand_(scope, dataset.args[0].strings().size(), pass),
        key_(MixKey(scope.stage, pass)) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    // A file stays open from one call to the next, and each has its own token.
    const std::stop_callback link(context.stop, [this] { stop_.request_stop(); });
    const size_t goal = out.size() + count;
    while (out.size() < goal && turn_ < hand_.size()) {
      HR_RETURN_IF_ERROR(scope_.part->Poll(context, 0));
      const Cut start = next_;
      StatusOr<std::optional<Record>> record = NextRecord();
      if (record.ok() && !*record) {
        NextFile();
        continue;
      }
      Sample sample{.key = MixKey(key_, hand_[turn_], start.record),
                    .origin = {split_, start.record, start.offset}};
      sample.fault = Locate(record.ok() ? (*record)->value.status() : record.status(), start);
      if (sample.fault.ok()) {
        const Tensor text(DType::kBytes, {}, TextOf(*(*record)->value));
        sample.value = TupleOf({&text, 1});
      } else if (!scope_.keeps_faults || context.stop.stop_requested()) {
        return sample.fault;
      }
      if (!record.ok()) NextFile();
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
  static std::vector<std::string> TextOf(const Element& record) {
    std::vector<std::string> text;
    text.emplace_back(record.As<Blob>()->data.view());
    return text;
  }

  const std::string& name() const { return dataset_.args[0].strings()[hand_[turn_]]; }

  StatusOr<std::optional<Record>> NextRecord() {
    if (!reader_) {
      Runtime& runtime = scope_.part->runtime;
      HR_ASSIGN_OR_RETURN(std::string path, runtime.device().files.Resolve(name()));
      split_ = runtime.NoteFile(name());
      bytes_.emplace(File({std::move(path)}, nullptr, stop_.get_token()));
      HR_ASSIGN_OR_RETURN(reader_, open_(*bytes_, next_));
    }
    StatusOr<std::optional<Record>> record = reader_->Next();
    next_ = reader_->Tell();
    return record;
  }

  void NextFile() {
    reader_ = nullptr;
    bytes_.reset();
    next_ = {};
    ++turn_;
  }

  Status Locate(const Status& status, const Cut& place) const {
    if (status.ok()) return status;
    const std::string record =
        reader_ ? absl::StrCat(", record ", place.record + 1, " at byte ", place.offset) : "";
    return WithContext(status, absl::StrCat(dataset_.step->node.op, ": ", name(), record));
  }

  const Dataset& dataset_;
  const OpenReader& open_;
  const Scope& scope_;
  Hand hand_;
  uint64_t key_;
  std::stop_source stop_;
  uint64_t turn_ = 0;
  Cut next_;
  uint64_t split_ = 0;
  std::optional<ByteReader> bytes_;
  std::unique_ptr<RecordReader> reader_;  // Null until the file is read.
};

Built FilesOf(const Dataset& dataset, const Scope& scope, OpenReader open) {
  return {[&dataset, scope, open = std::move(open)](uint32_t, uint64_t pass) {
    return std::make_unique<FileCursor>(dataset, open, scope, pass);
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

const v1::Format& RecordFormat() {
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

StatusOr<Built> BuildTfRecords(const Dataset& dataset, Inputs& /*inputs*/, const Scope& scope) {
  HR_RETURN_IF_ERROR(IsCompressed(dataset.String(1)).status());  // The content tells which it is.
  return FilesOf(dataset, scope, [](ByteReader& bytes, Cut from) {
    return FindFormat(RecordFormat()).value()->open(bytes, RecordFormat(), from);
  });
}

StatusOr<Built> BuildTextLines(const Dataset& dataset, Inputs& /*inputs*/, const Scope& scope) {
  HR_ASSIGN_OR_RETURN(const bool is_compressed, IsCompressed(dataset.String(1)));
  return FilesOf(dataset, scope, [is_compressed](ByteReader& bytes, Cut from) -> ReaderOr {
    HR_RETURN_IF_ERROR(MoveTo(bytes, is_compressed, from.offset));
    return ReadLines(bytes, from);
  });
}

StatusOr<Built> BuildFixedRecords(const Dataset& dataset, Inputs& /*inputs*/, const Scope& scope) {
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
    return ReadFixed(bytes, from, record, footer);
  });
}

}  // namespace headrace::compat::importer
