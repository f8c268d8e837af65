// image_folder: the bytes of one file, and its label, for each index.
#include <sys/stat.h>

#include "headrace/io/regular_file.h"
#include "headrace/pipeline/identity.h"
#include "headrace/pipeline/listed_files.h"
#include "headrace/pipeline/registry.h"

namespace headrace {
namespace {

constexpr size_t kImageFileBytesMax = size_t{1} << 30;

// See v1::Source::ImageFiles. All tensors have one length.
struct ImageFiles {
  std::string root;
  Tensor names;
  Tensor labels;
  std::optional<Tensor> tags;
  std::shared_ptr<const UrlReader> urls;  // Null for local files.
};

class ImageFileSource final : public IndexedSource {
 public:
  ImageFileSource(const v1::Source& description, ImageFiles files)
      : listed_(description), files_(std::move(files)) {
    files_.labels.Freeze();
  }

 private:
  Status Gather(Samples& samples, const Context& context) const override {
    if (!files_.urls) return {};
    std::vector<File::Ranges> files;
    for (const Sample& sample : samples) {
      const uint64_t index = sample.origin.index;
      const std::string version = files_.tags ? files_.tags->strings()[index] : "";
      files.push_back({File({.path = Label(index), .version = version}, files_.urls, context.stop),
                       {{0, kImageFileBytesMax + 1}}});
    }
    HR_ASSIGN_OR_RETURN(std::vector<Buffer> contents, File::ReadMany(files));
    for (size_t i = 0; i < samples.size(); ++i) {
      if (contents[i].size() > kImageFileBytesMax) {
        return DataError("image_folder: ", Describe(samples[i]), " is larger than 1 GiB");
      }
      samples[i].value = Element(Blob{Blob::Kind::kBytes, std::move(contents[i])});
    }
    return {};
  }

  StatusOr<Element> Load(const Sample& sample, const Context& context) const override {
    const uint64_t index = sample.origin.index;
    const Blob* fetched = sample.value.As<Blob>();
    StatusOr<Buffer> bytes =
        fetched ? fetched->data : ReadFile(Label(index), kImageFileBytesMax, context.scratch);
    if (!bytes.ok()) return Unreadable(bytes.status(), index);
    Nest dict{.keys = {"image", "label"}};
    dict.items.emplace_back(Blob{Blob::Kind::kBytes, *std::move(bytes)});
    dict.items.emplace_back(files_.labels.Row(static_cast<int64_t>(index)));
    return Element(std::move(dict));
  }

  // skip_errors may drop a broken link or a forbidden file, provided that this worker can read
  // those that the trainer could. It must not drop one for a lack of memory or descriptors, a
  // failing disk or a missing mount: another run would read it, and give other batches.
  Status Unreadable(const Status& status, uint64_t index) const {
    const bool lasts = absl::IsNotFound(status) || absl::IsPermissionDenied(status);
    Status error = Error(lasts ? StatusCode::kDataLoss : status.code(),
                         "image_folder: cannot read ", status.message());
    if (!lasts) return error;
    struct stat facts{};
    const bool is_listed = ::lstat(Label(index).c_str(), &facts) == 0;
    return is_listed && listed_.Check(index).ok() && listed_.CheckSome().ok()
               ? error
               : AsWorkerFault(error);
  }

  std::string Label(uint64_t index) const override {
    return absl::StrCat(files_.root, "/", files_.names.strings()[index]);
  }
  bool LoadsInParallel() const override { return true; }

  ListedFiles listed_;
  ImageFiles files_;
};

void IdentifyImageFiles(v1::Source& source, const Attachments& attachments, v1::ValueDigest&) {
  const v1::Source::ImageFiles& files = source.image_files();
  const std::span<const std::string> names = attachments.StringsAt(files.names());
  if (const auto* root = attachments.Find<Blob>(files.root())) {
    AddSampledFiles(source, std::string(root->data.view()) + "/", names);
  }
  if (files.has_tags()) AddTaggedFiles(source, names, attachments.StringsAt(files.tags()));
}

StatusOr<Source> BuildImageFiles(SourceSetup& setup) {
  HR_RETURN_IF_ERROR(ListedFiles(setup.source).CheckSome());
  const v1::Source::ImageFiles& files = setup.source.image_files();
  const Shape shape = {static_cast<int64_t>(setup.source.length())};
  const auto* root = setup.Find<Blob>(files.root());
  const auto* names = setup.Find<Tensor>(files.names());
  const auto* labels = setup.Find<Tensor>(files.labels());
  if (!root || !names || !labels || !IsString(names->dtype()) || names->shape() != shape ||
      labels->shape() != shape) {
    return MismatchedData();
  }
  ImageFiles images{std::string(root->data.view()), *names, *labels};
  HR_ASSIGN_OR_RETURN(images.urls, setup.UrlsAt(files.has_fetch(), files.fetch()));
  if (const auto* tags = setup.Find<Tensor>(files.tags());
      files.has_tags() && tags && IsString(tags->dtype()) && tags->shape() == shape) {
    images.tags = *tags;
  }
  return AsSource(std::make_shared<ImageFileSource>(setup.source, std::move(images)));
}

const bool kImageFilesRegistered =
    RegisterSource(v1::Source::kImageFiles, {
                                                .name = "image_folder",
                                                .access = Access::kRandom,
                                                .has_files = true,
                                                .identify = IdentifyImageFiles,
                                                .build = BuildImageFiles,
                                            });

}  // namespace
}  // namespace headrace
