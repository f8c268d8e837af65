// files: the path and the bytes of one file for each index.
#include "headrace/io/url.h"
#include "headrace/io/utf8.h"
#include "headrace/pipeline/identity.h"
#include "headrace/pipeline/listed_files.h"
#include "headrace/pipeline/registry.h"

namespace headrace::whole_files {
namespace {

constexpr uint64_t kFileBytesMax = uint64_t{1} << 30;

// See v1::Source::WholeFiles. All tensors have one length.
struct Listing {
  Tensor paths;
  Tensor sizes;
  Tensor tags;
  std::shared_ptr<const UrlReader> urls;
};

class WholeFileSource final : public IndexedSource {
 public:
  WholeFileSource(const v1::Source& source, Listing files)
      : files_(std::move(files)), listed_(source) {}

 private:
  FileInfo InfoOf(uint64_t index) const {
    const int64_t size = reinterpret_cast<const int64_t*>(files_.sizes.data().data())[index];
    return {Label(index), size < 0 ? std::nullopt : std::optional<uint64_t>(size),
            files_.tags.strings()[index]};
  }

  // Fetches the URLs together.
  Status Gather(Samples& samples, const Context& context) const override {
    if (!files_.urls) return {};
    std::vector<File::Ranges> requests;
    std::vector<Sample*> remote;
    for (Sample& sample : samples) {
      File file(InfoOf(sample.origin.index), files_.urls, context.stop);
      const uint64_t size = file.info().size.value_or(0);
      if (file.is_local() || size > kFileBytesMax) continue;
      const ByteRange all = {0, file.info().size.value_or(kFileBytesMax + 1)};
      requests.push_back({std::move(file), {all}});
      remote.push_back(&sample);
    }
    HR_ASSIGN_OR_RETURN(std::vector<Buffer> contents, File::ReadMany(requests));
    for (size_t i = 0; i < remote.size(); ++i) {
      remote[i]->value = Element(Blob{Blob::Kind::kBytes, std::move(contents[i])});
    }
    return {};
  }

  StatusOr<Element> Load(const Sample& sample, const Context& context) const override {
    const FileInfo info = InfoOf(sample.origin.index);
    const Blob* fetched = sample.value.As<Blob>();
    if ((fetched ? fetched->data.size() : info.size.value_or(0)) > kFileBytesMax) {
      return DataError("files: ", RedactUrl(info.path), " is larger than 1 GiB");
    }
    const StatusOr<Buffer> bytes = fetched ? fetched->data : Read(sample, info, context);
    if (!bytes.ok()) return AsWorkerFault(WithContext(bytes.status(), "files"));
    Nest dict{.keys = {"path", "bytes"}};
    dict.items.emplace_back(Blob{Blob::Kind::kText, Buffer::Adopt(MendUtf8(info.path))});
    dict.items.emplace_back(Blob{Blob::Kind::kBytes, *bytes});
    return Element(std::move(dict));
  }

  StatusOr<Buffer> Read(const Sample& sample, const FileInfo& info, const Context& context) const {
    HR_ASSIGN_OR_RETURN(File file,
                        listed_.Open(sample.origin.index, info.path, info.size, context.stop));
    return file.ReadAt(ByteRange{0, kFileBytesMax});
  }

  std::string Label(uint64_t index) const override { return files_.paths.strings()[index]; }
  bool LoadsInParallel() const override { return true; }

  Listing files_;
  ListedFiles listed_;
};

void Identify(v1::Source& source, const Attachments& attachments, v1::ValueDigest&) {
  const v1::Source::WholeFiles& files = source.whole_files();
  const std::span<const std::string> paths = attachments.StringsAt(files.paths());
  if (files.has_open()) AddTaggedFiles(source, paths, attachments.StringsAt(files.tags()));
  AddSampledFiles(source, "", paths);
}

StatusOr<Source> Build(SourceSetup& setup) {
  const v1::Source::WholeFiles& files = setup.source.whole_files();
  const uint64_t length = setup.source.length();
  const auto* paths = setup.Find<Tensor>(files.paths());
  const auto* tags = setup.Find<Tensor>(files.tags());
  const auto sizes = setup.IntegersAt(files.sizes());
  if (length == 0 || setup.StringsAt(files.paths()).size() != length ||
      setup.StringsAt(files.tags()).size() != length || sizes.size() != length) {
    return MismatchedData();
  }
  HR_ASSIGN_OR_RETURN(auto urls, setup.UrlsAt(files.has_open(), files.open()));
  return AsSource(std::make_shared<WholeFileSource>(
      setup.source, Listing{*paths, *setup.Find<Tensor>(files.sizes()), *tags, std::move(urls)}));
}

const bool kRegistered = RegisterSource(v1::Source::kWholeFiles, {.name = "files",
                                                                  .access = Access::kRandom,
                                                                  .has_files = true,
                                                                  .identify = Identify,
                                                                  .build = Build});

}  // namespace
}  // namespace headrace::whole_files
