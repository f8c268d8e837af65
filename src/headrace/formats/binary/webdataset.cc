// WebDataset archives. Each record is a dict of "__key__" and the content of each member by its
// extension. A cut is where the headers of a sample's first member start, or the end marker. A
// sample is bad if it is too large, has an extension twice, has a link for a member, or has none of
// the wanted fields.
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "headrace/formats/binary/tar_reader.h"
#include "headrace/formats/registry.h"
#include "headrace/io/decompress.h"
#include "headrace/io/utf8.h"

namespace headrace {
namespace {

using Kind = TarReader::Kind;

constexpr const char* kKeyField = "__key__";
constexpr size_t kMembersMax = 1 << 16;

struct Name {
  std::string key;
  std::string extension;
};

// None for a member that belongs to no sample.
std::optional<Name> NameOf(const TarReader::Member& member) {
  if (member.kind == Kind::kOther) return std::nullopt;
  std::string_view path = member.name;
  while (path.starts_with("./")) path.remove_prefix(2);
  const size_t base = path.rfind('/') + 1;
  const size_t dot = path.find('.', base);
  if (dot == std::string_view::npos || dot == base) return std::nullopt;
  // By the format's convention, names such as __meta__ at the top are about the shard.
  const std::string_view top = path.substr(0, path.find('/'));
  if (top.size() >= 4 && top.starts_with("__") && top.ends_with("__")) return std::nullopt;
  if (top == "__MACOSX" || path.find("/__MACOSX/") != std::string_view::npos) return std::nullopt;

  Name name = {MendUtf8(path.substr(0, dot)), MendUtf8(path.substr(dot + 1))};
  absl::AsciiStrToLower(&name.extension);
  return name;
}

// Gathers the members of one sample.
class SampleBuilder {
 public:
  SampleBuilder(const std::string& key, uint64_t bytes_max) : key_(key), bytes_max_(bytes_max) {
    dict_.keys.emplace_back(kKeyField);
    dict_.items.emplace_back(Blob{Blob::Kind::kText, Buffer::CopyOf(key)});
  }

  // An error is the archive's. One of the sample's own goes to fault().
  Status Add(const std::string& extension, TarReader& tar) {
    if (fault_.ok()) fault_ = Admit(extension, tar.member());
    if (!fault_.ok()) return {};
    HR_ASSIGN_OR_RETURN(Buffer content, tar.Read());
    dict_.keys.emplace_back(extension);
    dict_.items.emplace_back(Blob{Blob::Kind::kBytes, std::move(content)});
    return {};
  }

  const Status& fault() const { return fault_; }
  bool empty() const { return extensions_.empty(); }
  Element Finish() { return Element(std::move(dict_)); }

 private:
  Status Admit(const std::string& extension, const TarReader::Member& member) {
    if (extension == kKeyField || !extensions_.insert(extension).second) {
      return DataError(Quoted(key_), " has two members with the extension ", Quoted(extension),
                       "; give each sample a name of its own");
    }
    if (member.kind != Kind::kFile) {
      const bool hard = member.kind == Kind::kHardLink;
      return DataError(Quoted(member.name), " is a ", hard ? "hard" : "symbolic",
                       " link, which has no content; make the archive with tar ",
                       hard ? "--hard-dereference" : "--dereference");
    }
    if (extensions_.size() > kMembersMax) {
      return DataError(Quoted(key_), " has more than ", kMembersMax, " members");
    }
    bytes_ += member.size + extension.size();
    if (bytes_ <= bytes_max_) return {};
    return DataError(Quoted(member.name), " has ", member.size, " bytes, which takes its sample ",
                     "over ", bytes_max_, "; raise max_record_bytes= if that is right");
  }

  const std::string& key_;
  uint64_t bytes_max_;
  uint64_t bytes_ = 0;
  std::set<std::string> extensions_;
  Nest dict_;
  Status fault_;
};

class WebDatasetReader final : public RecordReader {
 public:
  WebDatasetReader(ByteReader& bytes, const v1::Format& format, Cut from)
      : bytes_(bytes),
        tar_(bytes, from.offset),
        bytes_max_(format.limits().record_bytes()),
        next_(from) {
    for (const std::string& field : format.webdataset().fields()) {
      fields_.insert(absl::AsciiStrToLower(absl::StripPrefix(field, ".")));
    }
  }

  StatusOr<std::optional<Record>> Next() override {
    HR_RETURN_IF_ERROR(Start());
    if (!name_) return std::nullopt;
    const Cut start = next_;
    const Name first = *name_;
    SampleBuilder sample(first.key, bytes_max_);
    do {
      if (fields_.empty() || fields_.contains(name_->extension)) {
        HR_RETURN_IF_ERROR(sample.Add(name_->extension, tar_));
      }
      // Passing over the rest of it would mean decompressing that.
      if (stops_ && !sample.fault().ok() && !bytes_.seekable())
        return Record{start, sample.fault()};
      // A size that is absurd also makes the archive look truncated, so both are told.
      if (const Status status = Advance(); !status.ok()) {
        return sample.fault().ok() ? status : WithContext(status, Message(sample.fault()));
      }
    } while (name_ && name_->key == first.key);
    ++next_.record;

    if (!sample.fault().ok()) return Record{start, sample.fault()};
    if (sample.empty() && !fields_.contains(kKeyField)) {
      return Record{start, DataError(Quoted(first.key), " has none of the extensions in fields=; ",
                                     "its first is ", Quoted(first.extension))};
    }
    return Record{start, sample.Finish()};
  }

  StatusOr<std::optional<Cut>> Skip() override {
    HR_RETURN_IF_ERROR(Start());
    if (!name_) return std::nullopt;
    const Cut start = next_;
    for (const std::string key = name_->key; name_ && name_->key == key;) {
      HR_RETURN_IF_ERROR(Advance());
    }
    ++next_.record;
    return start;
  }

  void MoveTo(Cut start, uint64_t end) override {
    tar_.Restart(start.offset, end);
    next_ = start;
    name_.reset();
  }

  void StopAtBadRecord() override { stops_ = true; }
  Cut Tell() const override { return next_; }

 private:
  Status Start() { return name_ ? Status() : Advance(); }

  // Moves to the next member of any sample.
  Status Advance() {
    for (name_.reset(); !name_; name_ = NameOf(tar_.member())) {
      const Status status = tar_.Advance();
      next_.offset = tar_.member().offset;
      if (!status.ok() || tar_.member().kind == Kind::kEnd) return status;
    }
    return {};
  }

  const ByteReader& bytes_;
  TarReader tar_;
  uint64_t bytes_max_;
  std::set<std::string> fields_;
  Cut next_;
  bool stops_ = false;
  std::optional<Name> name_;  // Of the member at next_. None at the start and at the end.
};

StatusOr<std::unique_ptr<RecordReader>> OpenWebDataset(ByteReader& bytes, const v1::Format& format,
                                                       Cut from) {
  // An archive starts with a member's name, which can look like the start of compressed data.
  HR_ASSIGN_OR_RETURN(std::string_view start, bytes.Peek(kTarBlockBytes));
  if (!StartsTar(start)) {
    HR_RETURN_IF_ERROR(Decompress(bytes, format.limits().decompressed_bytes()));
    HR_ASSIGN_OR_RETURN(start, bytes.Peek(kTarBlockBytes));
  }
  if (start.size() < kTarBlockBytes) {
    return DataError("it is not a tar archive, or is truncated: it has ", start.size(), " bytes");
  }
  return std::make_unique<WebDatasetReader>(bytes, format, from);
}

const bool kRegisteredWebDataset = RegisterFormat({
    .number = v1::Format::kWebdataset,
    .unit = "sample",
    .extensions = {".tar", ".tgz", ".tzst"},
    .cutting = Cutting::kAfterScan,
    .check = nullptr,
    .sniff = SniffByReading,
    .open = OpenWebDataset,
});

}  // namespace
}  // namespace headrace
