#include "headrace/loader/dataset.h"

#include <algorithm>
#include <filesystem>

#include "headrace/formats/indexing.h"
#include "headrace/formats/registry.h"
#include "headrace/formats/splits.h"
#include "headrace/tensor/stack.h"

namespace headrace {
namespace {

// The Python package's defaults.
constexpr int64_t kPixelsMax = int64_t{1} << 28;

Element Integers(Shape shape, const std::vector<int64_t>& values) {
  const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                               values.size() * sizeof(int64_t));
  return Element(Tensor(DType::kInt64, std::move(shape), Buffer::CopyOf(bytes)));
}

Element Strings(std::vector<std::string> values) {
  const Shape shape = {std::ssize(values)};
  return Element(Tensor(DType::kBytes, shape, std::move(values)));
}

// Workers have working folders of their own.
StatusOr<std::string> Absolute(const std::string& path) {
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(path, error);
  if (error) return SystemError(error.value(), Quoted(path));
  return absolute.string();
}

// Makes `paths` absolute.
StatusOr<std::vector<FileInfo>> ListFiles(std::vector<std::string>& paths, v1::Format& format) {
  if (paths.empty()) return InvalidArgument("name at least one file");
  HR_RETURN_IF_ERROR(CheckFormat(format));
  std::vector<FileInfo> files;
  for (std::string& path : paths) {
    HR_ASSIGN_OR_RETURN(path, Absolute(path));
    HR_ASSIGN_OR_RETURN(const uint64_t size, File({path}).Size());
    files.push_back({path, size});
  }
  return files;
}

}  // namespace

Dataset Dataset::Range(uint64_t count) {
  Dataset dataset;
  dataset.pipeline_.mutable_source()->set_length(count);
  dataset.pipeline_.mutable_source()->mutable_range()->set_step(1);
  return dataset;
}

Dataset Dataset::FromArrays(Element arrays) {
  const StatusOr<int64_t> rows = CountRows(arrays);
  if (!rows.ok()) return Dataset(WithContext(rows.status(), "FromArrays"));
  Dataset dataset;
  dataset.pipeline_.mutable_source()->set_length(*rows);
  dataset.pipeline_.mutable_source()->mutable_arrays();
  dataset.constants_.push_back(std::move(arrays));
  return dataset;
}

Dataset Dataset::ImageFiles(const std::string& root, std::vector<std::string> names,
                            const std::vector<int64_t>& labels) {
  if (names.size() != labels.size()) {
    return Dataset(InvalidArgument("ImageFiles: there are ", names.size(), " names but ",
                                   labels.size(), " labels"));
  }
  const StatusOr<std::string> folder = Absolute(root);
  if (!folder.ok()) return Dataset(WithContext(folder.status(), "ImageFiles"));
  Dataset dataset;
  v1::Source& source = *dataset.pipeline_.mutable_source();
  source.set_length(names.size());
  source.mutable_image_files()->set_names(1);
  source.mutable_image_files()->set_labels(2);
  dataset.constants_ = {Element(Blob{.data = Buffer::CopyOf(*folder)}), Strings(std::move(names)),
                        Integers({std::ssize(labels)}, labels)};
  return dataset;
}

Dataset Dataset::Files(std::vector<std::string> paths, v1::Format format,
                       std::optional<bool> index) {
  StatusOr<std::vector<FileInfo>> files = ListFiles(paths, format);
  if (!files.ok()) return Dataset(WithContext(files.status(), "Files"));
  Dataset dataset;
  *dataset.pipeline_.mutable_source()->mutable_files()->mutable_format() = std::move(format);
  dataset.constants_ = {Strings(std::move(paths))};
  dataset.files_ = *std::move(files);
  dataset.index_ = index;
  return dataset;
}

StatusOr<Dataset> Dataset::Settled(Form form, const std::string& cache_folder) const {
  HR_RETURN_IF_ERROR(status_);
  Dataset dataset = *this;
  if (files_.empty()) return dataset;
  const std::vector<File> files(files_.begin(), files_.end());
  const v1::Format& format = pipeline_.source().files().format();
  v1::Source& source = *dataset.pipeline_.mutable_source();
  dataset.files_.clear();
  // An index changes which samples a split picks, so such a dataset has only one form.
  if (std::ranges::any_of(pipeline_.stages(), &v1::Stage::has_split)) form = Form::kOwn;
  std::optional<Tensor> counts;
  if (form == Form::kOwn && index_.value_or(true)) {
    const IndexOptions options{index_ ? Indexing::kAlways : Indexing::kByDefault, cache_folder};
    HR_ASSIGN_OR_RETURN(counts, IndexFiles(format, files, options));
  }
  if (counts) {
    source.mutable_indexed_files()->set_counts(1);
    *source.mutable_indexed_files()->mutable_format() = format;
    for (const CountedFile& file : ToCountedFiles(*counts)) {
      source.set_length(source.length() + file.records);
    }
    dataset.constants_.emplace_back(*std::move(counts));
    return dataset;
  }
  CutOptions options;
  if (form == Form::kWholeFiles) options.split_bytes = 0;
  HR_ASSIGN_OR_RETURN(const std::vector<FileSplit> splits, CutFiles(format, files, options));
  source.mutable_files()->set_splits(1);
  source.set_length(splits.size());
  source.set_unevenness(Unevenness(splits));
  source.set_bytes(TotalBytes(splits));
  dataset.constants_.emplace_back(ToTensor(splits));
  return dataset;
}

Dataset Dataset::Shuffle(uint64_t window, uint64_t window_bytes) const {
  v1::Stage stage;
  stage.mutable_shuffle()->set_window_samples(window);
  stage.mutable_shuffle()->set_window_bytes(window_bytes);
  return Then(std::move(stage));
}

Dataset Dataset::Take(uint64_t count) const {
  v1::Stage stage;
  stage.set_take(count);
  return Then(std::move(stage));
}

std::pair<Dataset, Dataset> Dataset::Split(double fraction, uint64_t seed) const {
  v1::Stage first;
  first.mutable_split()->set_fraction(fraction);
  first.mutable_split()->set_seed(seed);
  v1::Stage second = first;
  second.mutable_split()->set_second(true);
  return {Then(std::move(first)), Then(std::move(second))};
}

Dataset Dataset::Batch(uint64_t size, Remainder remainder) const {
  v1::Stage stage;
  stage.mutable_batch()->set_size(size);
  stage.mutable_batch()->set_remainder(remainder);
  return Then(std::move(stage));
}

Dataset Dataset::DecodeImage(const std::string& field, int channels) const {
  v1::ImageStage image;
  image.mutable_decode()->set_channels(channels);
  image.mutable_decode()->set_pixels_max(kPixelsMax);
  return ThenImage(field, std::move(image));
}

Dataset Dataset::Resize(const std::string& field, int height, int width) const {
  v1::ImageStage image;
  image.mutable_resize()->set_height(height);
  image.mutable_resize()->set_width(width);
  return ThenImage(field, std::move(image));
}

Dataset Dataset::RandomResizedCrop(const std::string& field, int height, int width) const {
  v1::ImageStage image;
  v1::ImageStage::RandomResizedCrop& crop = *image.mutable_random_resized_crop();
  crop.mutable_size()->set_height(height);
  crop.mutable_size()->set_width(width);
  crop.set_scale_min(0.08);
  crop.set_scale_max(1);
  crop.set_ratio_min(3.0 / 4);
  crop.set_ratio_max(4.0 / 3);
  return ThenImage(field, std::move(image));
}

Dataset Dataset::RandomFlip(const std::string& field, double probability) const {
  v1::ImageStage image;
  image.set_random_flip(probability);
  return ThenImage(field, std::move(image));
}

Dataset Dataset::Then(v1::Stage stage) const {
  Dataset longer = *this;
  *longer.pipeline_.add_stages() = std::move(stage);
  return longer;
}

Dataset Dataset::ThenImage(const std::string& field, v1::ImageStage image) const {
  if (!field.empty()) image.set_name(field);
  v1::Stage stage;
  *stage.mutable_image() = std::move(image);
  return Then(std::move(stage));
}

}  // namespace headrace
