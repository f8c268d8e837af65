// WebDataset archives. Each record is a dict of "__key__" and the content of each member by its
// extension. A cut is where the headers of a sample's first member start, or the end marker. A
// sample is bad if it is too large, has an extension twice, has a link for a member, or lacks a
// wanted field.
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "headrace/formats/binary/sample_fields.h"
#include "headrace/formats/binary/scattered_samples.h"
#include "headrace/formats/binary/tar_reader.h"
#include "headrace/formats/registry.h"
#include "headrace/io/decompress.h"
#include "headrace/io/litter.h"
#include "headrace/io/utf8.h"

namespace headrace {
namespace {

using Kind = TarReader::Kind;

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
  if (dot == std::string_view::npos || IsLitterInArchive(path)) return std::nullopt;
  // By the format's convention, names such as __meta__ at the top are about the shard.
  const std::string_view top = path.substr(0, path.find('/'));
  if (top.size() >= 4 && top.starts_with("__") && top.ends_with("__")) return std::nullopt;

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
  Status Add(const std::string& extension, const SampleFields::Field& field, TarReader& tar) {
    if (fault_.ok()) fault_ = Admit(extension, tar.member());
    if (!fault_.ok()) return {};
    size_t place = dict_.items.size();
    if (field.name != extension) {
      const auto [chosen, is_first] = choices_.try_emplace(field.name, Choice{field.rank, place});
      if (!is_first && chosen->second.rank < field.rank) return {};
      chosen->second.rank = field.rank;
      place = chosen->second.place;
    }
    HR_ASSIGN_OR_RETURN(Buffer content, tar.Read());
    if (place == dict_.items.size()) {
      dict_.keys.emplace_back(field.name);
      dict_.items.emplace_back();
    }
    dict_.items[place] = Element(Blob{Blob::Kind::kBytes, std::move(content)});
    return {};
  }

  const Status& fault() const { return fault_; }

  StatusOr<Element> Finish(const SampleFields& fields, const std::string& first_extension) {
    HR_RETURN_IF_ERROR(fault_);
    const std::optional<std::string> lacking = fields.Complete(dict_);
    if (!lacking) return Element(std::move(dict_));
    if (extensions_.empty()) {
      return DataError(Quoted(key_), " has none of the extensions in fields=; its first is ",
                       Quoted(first_extension));
    }
    return DataError(Quoted(key_), " lacks ", Quoted(*lacking), ", which fields= names; fill= can ",
                     "give it a value, and a field such as 'jpg;png' takes either; if the member ",
                     "lies elsewhere in the archive, pack that again with `tar --sort=name`");
  }

 private:
  // The member that a field of several extensions has so far.
  struct Choice {
    size_t rank;
    size_t place;  // In dict_.
  };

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
  std::map<std::string, Choice> choices_;
  Nest dict_;
  Status fault_;
};

class WebDatasetReader final : public RecordReader {
 public:
  WebDatasetReader(ByteReader& bytes, const v1::Format& format, SampleFields fields, Cut from)
      : bytes_(bytes),
        tar_(bytes, from.offset),
        bytes_max_(format.limits().record_bytes()),
        fields_(std::move(fields)),
        next_(from) {}

  StatusOr<std::optional<Record>> Next() override {
    HR_RETURN_IF_ERROR(Start());
    if (!name_) return std::nullopt;
    const Cut start = next_;
    const Name first = *name_;
    SampleBuilder sample(first.key, bytes_max_);
    do {
      scattered_.AddMember(name_->extension);
      if (const std::optional<SampleFields::Field> field = fields_.Find(name_->extension)) {
        HR_RETURN_IF_ERROR(sample.Add(name_->extension, *field, tar_));
      }
      // Passing over the rest of it would mean decompressing that.
      if (stops_ && !sample.fault().ok() && !bytes_.seekable())
        return Record{start, sample.fault()};
      // A size that is absurd also makes the archive look truncated, so both are told.
      if (const Status status = Advance(); !status.ok()) {
        return sample.fault().ok() ? status : WithContext(status, Message(sample.fault()));
      }
    } while (name_ && name_->key == first.key);
    HR_RETURN_IF_ERROR(EndSample(first.key, start));
    return Record{start, sample.Finish(fields_, first.extension)};
  }

  StatusOr<std::optional<Cut>> Skip() override {
    HR_RETURN_IF_ERROR(Start());
    if (!name_) return std::nullopt;
    const Cut start = next_;
    const std::string key = name_->key;
    while (name_ && name_->key == key) {
      scattered_.AddMember(name_->extension);
      HR_RETURN_IF_ERROR(Advance());
    }
    HR_RETURN_IF_ERROR(EndSample(key, start));
    return start;
  }

  void MoveTo(Cut start, uint64_t end) override {
    tar_.Restart(start.offset, end);
    next_ = start;
    name_.reset();
    scattered_.Forget();  // The scan for the index has seen all keys.
  }

  void StopAtBadRecord() override { stops_ = true; }
  Cut Tell() const override { return next_; }
  Soundness soundness() const override { return scattered_.soundness(); }

 private:
  Status Start() { return name_ ? Status() : Advance(); }

  Status EndSample(const std::string& key, Cut start) {
    const Status status = scattered_.EndRun(key);
    next_ = status.ok() ? Cut{next_.offset, next_.record + 1} : start;
    return status;
  }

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
  SampleFields fields_;
  ScatteredSamples scattered_;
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
  HR_ASSIGN_OR_RETURN(SampleFields fields, SampleFields::From(format.webdataset()));
  return std::make_unique<WebDatasetReader>(bytes, format, std::move(fields), from);
}

Status CheckWebDataset(const v1::Format& format) {
  return SampleFields::From(format.webdataset()).status();
}

const bool kRegisteredWebDataset = RegisterFormat({
    .number = v1::Format::kWebdataset,
    .unit = "sample",
    .extensions = {".tar", ".tgz", ".tzst", ".txz", ".tbz2"},
    .cutting = Cutting::kAfterScan,
    .check = CheckWebDataset,
    .sniff = SniffByReading,
    .open = OpenWebDataset,
    .may_be_unsound = true,
});

}  // namespace
}  // namespace headrace
